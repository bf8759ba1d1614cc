"""The modules that a function uses, whose modes and tensors are part of its keys."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter, getitem
from typing import Any

import torch

_MAX_DEPTH = 4
_MAX_ITEMS = 256
_training, _requires_grad = attrgetter("training"), attrgetter("requires_grad")


class Modules:
    def __init__(self, is_plain: Callable[[Any], bool]) -> None:
        self.all: list[Any] = []
        self._is_plain, self._ids = is_plain, set[int]()
        self._tables: list[dict[str, Any]] = []
        self._names: list[str] = []

    def __contains__(self, module: object) -> bool:
        return id(module) in self._ids

    def add(self, modules: list[Any]) -> bool:
        """With all that are inside them. Returns whether `state` now holds other things."""
        before, seen = (len(self.all), self._names), set[Any]()
        parts = (part for module in (*self.all, *modules) for _, part in module.named_modules(seen))
        self.all = list({id(part): part for part in (*self.all, *parts)}.values())
        self._ids = set(map(id, self.all))
        tables = (table for module in self.all for table in (module._parameters, module._buffers))
        places = [(table, name) for table in tables for name, tensor in table.items() if self._is_plain(tensor)]
        self._tables, self._names = [table for table, _ in places], [name for _, name in places]
        return before != (len(self.all), self._names)

    def tensors(self) -> list[Any]:
        found = (table.get(name) for table, name in zip(self._tables, self._names, strict=True))
        return [tensor for tensor in found if self._is_plain(tensor)]

    def state(self, learning: bool) -> Hashable:
        try:
            tensors = list(map(getitem, self._tables, self._names))
            addresses = tuple(map(torch.Tensor.data_ptr, tensors))
        except (KeyError, TypeError, RuntimeError):  # one has gone, and the warm-up of this new key will find that
            return object()
        return tuple(map(_training, self.all)), addresses, learning and tuple(map(_requires_grad, tensors))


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
