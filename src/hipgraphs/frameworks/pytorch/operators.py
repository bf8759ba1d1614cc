"""What a PyTorch operator reads and writes, and whether it can be captured."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

_DESCRIBED = ("aten", "prims", "inductor", "inductor_prims")
# Their schemas do not say that operators write these.
_STATISTICS = ("running_mean", "running_var")
_STATES = ("dropout_state", "reserve", "noise", "workspace")
_SHAPED_BY_DATA = ("nonzero", "masked_select", "bincount", "argwhere", "unique", "_unique")
_BATCH_NORMS = ("aten.batch_norm", "aten.native_batch_norm", "aten._native_batch_norm_legit_no_training")
_WAITS = "it needs values from the GPU on the host"


class Operator(NamedTuple):
    name: str
    known: bool
    arguments: tuple[str, ...] = ()
    written: frozenset[str] = frozenset()
    ignored: str | None = None
    """An argument of which only the shape and the type matter."""
    tags: tuple[Any, ...] = ()


@functools.cache
def operator_of(function: Any) -> Operator:
    """An extension's operator may touch memory that its schema does not show, and so may a higher-order one."""
    if not hasattr(function, "_schema"):
        return Operator(str(function.name()), False)
    namespace, _, name = function._schema.name.partition("::")
    arguments = function._schema.arguments
    written = frozenset(a.name for a in arguments if (a.alias_info and a.alias_info.is_write) or a.name in _STATES)
    ignored = "self" if name.endswith("_like") or name.startswith("new_") else None
    names = tuple(argument.name for argument in arguments)
    return Operator(f"{namespace}.{name}", namespace in _DESCRIBED, names, written, ignored, tuple(function.tags))


def flat(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from flat(item)
    else:
        yield value


def tensors_in(value: Any) -> list[Any]:
    return [item for item in flat(value) if isinstance(item, torch.Tensor)]


def operands(operator: Operator, args: Any, kwargs: dict[str, Any]) -> list[tuple[Any, bool]]:
    """Each tensor, and whether it is written."""
    given = dict(zip(operator.arguments or map(str, range(len(args))), args, strict=False), **kwargs)
    learns = given.get("training", given.get("use_input_stats", True)) and "no_training" not in operator.name
    return [
        (tensor, name in operator.written or not operator.known or bool(learns and name in _STATISTICS))
        for name, value in given.items()
        if name != operator.ignored
        for tensor in tensors_in(value)
    ]


def preparing(operator: Operator, given: list[tuple[Any, bool]]) -> str | None:
    """cuDNN transposes a convolution's weights first. A batch norm that learns nothing converts its statistics."""
    if any(written for _, written in given):
        return None
    if operator.name in ("aten.convolution", "aten.conv2d"):
        return "nchwToNhwcKernel"
    return "elementwise_kernel|^memcpy$" if operator.name in _BATCH_NORMS else None


def obstacle_before(operator: Operator, args: Any, on_gpu: list[Any]) -> str | None:
    """`on_gpu` has the tensors that it was given there."""
    name = operator.name.partition(".")[2]
    if not on_gpu:
        return None
    if torch.Tag.data_dependent_output in operator.tags or name in ("item", "is_nonzero"):
        return _WAITS
    masks = name == "index" and any(t.dtype in (torch.bool, torch.uint8) for t in tensors_in(args[1]))
    if masks or (name.startswith(_SHAPED_BY_DATA) and name != "nonzero_static"):
        return "the shape of its result depends on the data"
    return "it copies from pageable host memory" if name == "lift_fresh" and on_gpu[0].numel() else None


def obstacle_after(operator: Operator, on_host: list[Any], on_gpu: list[Any]) -> str | None:
    """Both lists have its results too."""
    if not on_gpu:
        draws = torch.Tag.nondeterministic_seeded in operator.tags
        return "it draws random numbers on the host, which a graph would freeze" if draws else None
    if operator.name in ("aten.copy_", "aten._to_copy", "aten.to") and not all(t.is_pinned() for t in on_host):
        return "it copies pageable host memory" if any(t.numel() for t in on_host) else None
    return None
