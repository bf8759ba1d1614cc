"""The modules that a function uses, as far as can be told without running it."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Iterable
from typing import Any

import torch

_MAX_DEPTH = 4
_MAX_ITEMS = 256


def modules_near(values: Iterable[Any], depth: int = _MAX_DEPTH) -> list[Any]:
    """Compiled code calls no module, so these are looked for in closures, globals and attributes."""
    values = list({id(value): value for value in values}.values())
    found = [value for value in values if issubclass(type(value), torch.nn.Module)]
    further = (other for value in values for other in _referred_to(value)[:_MAX_ITEMS])
    return found + (modules_near(further, depth - 1) if depth else [])


def _referred_to(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        found = [value.__globals__.get(name) for name in value.__code__.co_names]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                found.append(cell.cell_contents)
        return [value.__dict__["__wrapped__"]] if "__wrapped__" in value.__dict__ else found
    if kind is types.MethodType:
        return [value.__self__, value.__func__]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind in (list, tuple, dict):
        return list(value.values() if kind is dict else value)
    if issubclass(kind, type | types.ModuleType | torch.nn.Module | torch.Tensor):
        return []
    return list(getattr(value, "__dict__", {}).values())
