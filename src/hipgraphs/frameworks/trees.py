"""Nested arguments and results: their keys, their arrays, and copies of them that hold other arrays."""

from __future__ import annotations

import dataclasses
import enum
import weakref
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from hipgraphs.errors import ArgumentError, CaptureError
from hipgraphs.frameworks.library import Library

_PLAIN = frozenset({type(None), bool, int, str, bytes, range, type(...)})
_MAX_DEPTH = 64
Children = list[tuple[Any, Any]]
Builder = Callable[[list[Any]], Any]


class Attribute(str):
    """A child's name, as opposed to a key."""


class Identity:
    """An object as a key that equals no other object, and does not keep it alive if that can be helped."""

    __slots__ = ("_get", "_id")

    def __init__(self, value: object) -> None:
        self._id = id(value)
        self._get: Callable[[], object] = weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and self._get() is other._get() is not None

    def __repr__(self) -> str:
        return f"the object at {self._id:#x}"


def children_of(value: Any) -> Children | None:
    """None for anything but a container."""
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    if isinstance(value, dict):
        return [*value.items(), *_attributes(value)]
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return _attributes(value) if is_record or isinstance(value, UserDict | SimpleNamespace) else None


def _attributes(value: Any) -> Children:
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    names = dict.fromkeys([*getattr(value, "__dict__", ()), *fields])
    return [(Attribute(name), getattr(value, name)) for name in names if hasattr(value, name)]


def _assembler(like: Any, names: list[Any]) -> Callable[[list[Any]], Any]:
    """Makes a container like this one from its children, and runs none of its class's own code."""
    kind: Any = type(like)
    if isinstance(like, tuple | list):
        return getattr(kind, "_make", kind)  # type: ignore[no-any-return]
    if kind is dict:
        return lambda children: dict(zip(names, children, strict=True))
    base: Any = next(base for base in (OrderedDict, dict, SimpleNamespace, object) if isinstance(like, base))
    extra = [(Attribute("default_factory"), like.default_factory)] if isinstance(like, defaultdict) else []

    def assemble(children: list[Any]) -> Any:
        made = base.__new__(kind)
        for name, child in (*zip(names, children, strict=True), *extra):
            (object.__setattr__ if type(name) is Attribute else base.__setitem__)(made, name, child)
        return made

    return assemble


def flatten(values: Any, library: Library, key: list[Any], arrays: list[Any], depth: int = 0) -> None:
    """Adds to `key` all about these values that a capture may depend on, and their arrays to `arrays`."""
    for value in values:
        kind = type(value)
        if kind in library.array_types:
            key.append(library.key(value, arrays))
        elif kind in _PLAIN:
            key.append((kind, value))
        elif depth > _MAX_DEPTH:
            raise ArgumentError(f"the arguments are nested more than {_MAX_DEPTH} deep, or contain themselves")
        elif kind is tuple or kind is list:
            key.append((kind, len(value)))
            flatten(value, library, key, arrays, depth + 1)
        elif (children := children_of(value)) is not None:
            key.append((kind, *[name for name, _ in children]))
            flatten([child for _, child in children], library, key, arrays, depth + 1)
        else:
            key.append(_key_of(value, library))


def _key_of(value: Any, library: Library) -> Any:
    if isinstance(value, np.ndarray) and value.ndim:
        raise CaptureError("an argument is a NumPy array, whose contents a graph would freeze; copy it to the GPU")
    if isinstance(value, np.generic | np.ndarray):
        return type(value), value.dtype, value.tobytes()
    if isinstance(value, float | complex | slice | set | frozenset | bytearray):
        return type(value), repr(value)  # tells 0.0 from -0.0, and makes NaN equal to itself
    if isinstance(value, int | str | enum.Enum | np.dtype):
        return type(value), value
    return library.check_argument(value) or Identity(value)


def leaves(
    value: Any, path: str, children: Callable[[Any], Children | None] = children_of
) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the expression that reaches it."""
    if not (found := children(value)):
        yield path, value
    for name, child in found or ():
        yield from leaves(child, path + (f".{name}" if type(name) is Attribute else f"[{name!r}]"), children)


def result_leaves(value: Any, path: str, array_types: tuple[type, ...]) -> Iterator[tuple[str, Any]]:
    """The same, with plain objects looked into as well. What is there twice is looked into once."""
    seen: set[int] = set()

    def children(value: Any) -> Children | None:
        if isinstance(value, array_types) or id(value) in seen:
            return None
        seen.add(id(value))
        return _result_children(value)

    return leaves(value, path, children)


def _result_children(value: Any) -> Children | None:
    """A cache that a model returns is a plain object with arrays inside."""
    if (children := children_of(value)) is not None:
        return children
    kind: Any = type(value)
    is_plain = kind.__new__ is object.__new__ and not callable(value)
    return _attributes(value) if is_plain else None


def replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy with `replace` applied to each leaf. A container in which nothing changes is not copied."""
    if (children := children_of(value)) is None:
        return replace(value)
    new = [replaced(child, replace) for _, child in children]
    if all(child is old for child, (_, old) in zip(new, children, strict=True)):
        return value
    return _assembler(value, [name for name, _ in children])(new)


def builder(
    value: Any, places: dict[int, int], given: set[int], array_types: tuple[type, ...], seen: tuple[int, ...] = ()
) -> Builder:
    """A function that makes this result again from a list, in which `places` says where each array's id is.

    Objects that were `given` as arguments, and those with none of the arrays inside, are returned as they are.
    """
    if id(value) in places:
        place = places[id(value)]
        return lambda arrays: arrays[place]
    children = children_of(value)
    if children is None and id(value) not in given:
        holds_arrays = any(id(leaf) in places for _, leaf in result_leaves(value, "", array_types))
        children = _result_children(value) if holds_arrays else None
    if children is None:
        return lambda arrays: value
    if id(value) in seen:
        raise CaptureError(f"the result has a {type(value).__name__} that contains itself")
    assemble = _assembler(value, [name for name, _ in children])
    parts = [builder(child, places, given, array_types, (*seen, id(value))) for _, child in children]
    return lambda arrays: assemble([part(arrays) for part in parts])
