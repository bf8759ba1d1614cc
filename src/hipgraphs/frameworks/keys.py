"""A call's key: all that its graph may depend on. Calls with equal keys can share one."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from typing import Any

from hipgraphs.frameworks.capture import Call, overlapping
from hipgraphs.frameworks.library import Library
from hipgraphs.frameworks.trees import flatten, leaves


def key_of(library: Library, args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[Any]) -> Hashable:
    """Adds the call's arrays to `arrays`."""
    key = [library.modes()]
    flatten(args, library, key, arrays)
    if kwargs:
        key.append((dict, len(args), *kwargs))
        flatten(kwargs.values(), library, key, arrays)
    if attached := library.attached():
        flatten(attached, library, key, arrays)
    if len(arrays) > 1:
        key.append(_aliasing(library, arrays))
    return tuple(key)


def _aliasing(library: Library, arrays: list[Any]) -> Hashable:
    """Which arrays share bytes, at what distances, and which are one object."""
    spans, reach = list(map(library.span, arrays)), 0
    for start, end in sorted(spans):
        if start < reach and start < end:
            break
        reach = max(reach, end)
    else:
        return None
    groups, ids = (group for group in overlapping(spans) if len(group) > 1), list(map(id, arrays))
    return tuple(
        (at, group[0], spans[at][0] - spans[group[0]][0], ids.index(ids[at])) for group in groups for at in group
    )


def _named_leaves(function: Any, args: Any, kwargs: dict[str, Any], attached: Any) -> list[tuple[str, Any]]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = [(names[at] if at < len(names) else f"args[{at}]", value) for at, value in enumerate(args)]
    named += [*kwargs.items(), *[("gradients", attached)] * bool(attached)]
    return [leaf for name, value in named for leaf in leaves(value, name)]


def named_call(function: Any, library: Library, args: Any, kwargs: dict[str, Any], arrays: list[Any]) -> Call:
    attached = library.attached()
    found = _named_leaves(function, args, kwargs, attached)
    given = set(map(id, arrays))
    names = [name for name, value in found if id(value) in given]
    return Call(args, kwargs, attached, arrays, names)


def described(function: Any, library: Library, call: Call) -> dict[str, Hashable]:
    """The key's parts, by the names that a user knows."""
    parts = {
        f"the argument {name}": _key_of_one(library, value) for name, value in _named_leaves(function, *call.tree())
    }
    return parts | {
        "a mode": library.modes(),
        "a module's tensors or mode": library.state(),
        "the overlap of the arguments": _aliasing(library, call.arrays),
    }


def _key_of_one(library: Library, value: Any) -> Hashable:
    key: list[Hashable] = []
    flatten([value], library, key, [])
    return tuple(key)
