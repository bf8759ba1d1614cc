"""The places in a kernel node that the extension can write when one parameter gets a new value."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hipgraphs.backends.protocol import KernelSite
from hipgraphs.graph.nodes import KernelLaunch
from hipgraphs.graph.params import Derived, Expression, Param, bounds_of

_CODES = frozenset("fdiIqQhHbB?P")
_INT64 = range(-(2**63), 2**63)
_GRID_SIZE_BYTES = 4
Formula = list[tuple[str, int]]


class Use(NamedTuple):
    """As `Slots::teach` reads it. An empty formula stands for the parameter itself."""

    node: int
    prototype: bytes
    packed: bytes
    offset: int
    code: str
    in_arguments: bool
    formula: Formula


def uses_of(name: str, op: KernelLaunch, site: KernelSite) -> list[Use] | None:
    """None if some allowed value would need a check that only Python makes."""
    uses, signature, config = [], op.kernel.signature, op.config
    for arg, parameter, offset in zip(op.operands, signature.parameters, signature.offsets, strict=True):
        if _depends_on(arg, name):
            code = "P" if parameter.pointer else parameter.struct_code
            formula = [] if type(arg) is Param else _formula(arg, name)
            if code not in _CODES or formula is None or (formula and not _fits(arg, code)):
                return None
            uses.append(Use(site.node, site.prototype, op.packed, offset, code, True, formula))
    for axis, size in enumerate(config.stated_grid):
        if _depends_on(size, name):
            # A cluster must divide the grid, and HIP limits the threads along an axis.
            formula = _formula(size, name)
            if formula is None or config.cluster or bounds_of(size)[1] * config.block[axis] >= 2**32:
                return None
            offset = site.grid_offset + _GRID_SIZE_BYTES * axis
            uses.append(Use(site.node, site.prototype, op.packed, offset, "I", False, formula))
    return uses


def _depends_on(value: object, name: str) -> bool:
    return isinstance(value, Expression) and any(param.name == name for param in value.params)


def _formula(term: int | Expression, name: str) -> Formula | None:
    """Postfix, for an expression in this parameter alone whose every step stays within 64 bits over its range."""
    if isinstance(term, Param):
        return [("p", 0)] if term.name == name and term.range is not None else None
    if not isinstance(term, Derived):
        return [("c", term)] if isinstance(term, int) and term in _INT64 else None
    left, right = _formula(term.left, name), _formula(term.right, name)
    if left is None or right is None or not all(bound in _INT64 for bound in term.bounds()):
        return None
    return [*left, *right, (term.symbol[0], 0)]


def _fits(term: Expression, code: str) -> bool:
    if code in "fd?":
        return code != "?"
    (lowest, highest), limits = term.bounds(), np.iinfo(np.dtype(code))
    return limits.min <= lowest and highest <= limits.max
