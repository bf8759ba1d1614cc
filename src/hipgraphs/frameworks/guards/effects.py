"""What a call left behind in Python, its result and its assignments, as functions that do the same again.

They work on the objects that the guards found, the call's new arrays, and the new objects as they are made.
"""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple

from hipgraphs.frameworks.guards.known import Refusal, Role
from hipgraphs.frameworks.guards.state import MAX_STEPS, State, Table
from hipgraphs.frameworks.guards.steps import MISSING, attributes_of, read

Values = dict[int, Any]
"""By number: old objects have those of their steps, new arrays come after all steps, and new objects before."""
Builder = Callable[[Values], Any]
Setter = Callable[[Any, Any], object]
_MAX_DEPTH = 100


class Assignment(NamedTuple):
    """`set` puts a value into the object of step `owner`."""

    owner: int
    set: Setter
    before: Any
    after: Any
    name: str


def changes(state: State) -> list[Assignment]:
    filled = [table for table in state.tables.values() if table.before or dict.__len__(table.live)]
    for step in (step for step in state.empty if state.values[step] and id(state.values[step]) not in state.tables):
        filled.append(table := Table(step, {}, step))
        table.live, table.whole = state.values[step], True
    found = [change for table in filled for change in _table_changes(state, table)]
    for step, before in state.lists:
        if not _identical(before, after := list.copy(state.values[step])):
            found.append(Assignment(step, _set_items, before, after, state.name(step)))
    for owner, field, step in state.places:
        before, after = state.values[step], read(field.get, state.values[owner])
        if (
            before is after
            or state.is_unchanged(before, after)
            or (field.name in ("items()", "keys()") and id(state.values[owner]) in state.tables)
        ):
            continue
        if field.set is None or after is MISSING:
            passing = hasattr(state.values[owner], "cache_info")
            raise Refusal(f"it changes {state.name(step)} in a way that a graph cannot repeat", passing=passing)
        found.append(Assignment(owner, field.set, before, after, state.name(step)))
    for change in found:
        state.replaced |= _ids(change.before) - _ids(change.after)
    return found


def undo(state: State, made: list[Assignment]) -> None:
    for change in made:
        change.set(state.values[change.owner], change.before)


def _ids(value: Any) -> set[int]:
    return {id(value), *(map(id, value) if type(value) in (tuple, list) else ())}


def _identical(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _table_changes(state: State, table: Table) -> Iterator[Assignment]:
    before, live = table.before, table.live
    ordered = isinstance(live, collections.OrderedDict)
    reordered = ordered and table.whole and len(live) > 1 and not _identical(table.order, list(_base(live).keys(live)))
    if not reordered and _identical(before, dict.keys(live)) and _identical(before.values(), dict.values(live)):
        return
    after = dict(_base(live).items(live))
    if table.whole and not table.owner and (reordered or not state.is_atom((*before, *after))):
        old = [part for key in table.order for part in (key, before[key])]
        yield Assignment(
            table.step, _set_pairs, old, [part for item in after.items() for part in item], state.name(table.label)
        )
        return
    if table.whole and list(after) != [*(k for k in before if k in after), *(k for k in after if k not in before)]:
        raise Refusal(f"it reorders {state.name(table.label)}")
    for key in {**before, **after}:
        old, new = before.get(key, MISSING), after.get(key, MISSING)
        if state.is_unchanged(old, new) or key in state.known.unread or key == "__warningregistry__":
            continue
        if table.whole or key in state.stored or (key in table.children and table.label == table.step):
            setter = functools.partial(_set_in_class, table.owner, key) if table.owner else functools.partial(_set, key)
            yield Assignment(table.step, setter, old, new, f"{state.name(table.label)}.{key}".lstrip("."))
        elif key in table.children or state.is_mentioned(key):
            raise Refusal(f"{key} changed during its record, and no line of it assigns that", passing=True)


def _base(table: dict[Any, Any]) -> Any:
    return collections.OrderedDict if isinstance(table, collections.OrderedDict) else dict


def _set(key: Any, table: dict[Any, Any], value: Any) -> None:
    if value is MISSING:
        _base(table).pop(table, key, None)
    else:
        _base(table).__setitem__(table, key, value)


def _set_in_class(kind: type, key: str, _: Any, value: Any) -> None:
    if value is MISSING:
        type.__delattr__(kind, key)
    else:
        type.__setattr__(kind, key, value)


def _set_items(sequence: list[Any], items: list[Any]) -> None:
    list.__setitem__(sequence, slice(None), items)


def _set_pairs(table: dict[Any, Any], flat: list[Any]) -> None:
    _base(table).clear(table)
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        _set(key, table, value)


def _share_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    object.__setattr__(owner, "__dict__", attributes)


class Effects(NamedTuple):
    """`apply` takes the values of the steps in `objects`, and arrays in the place of the call's new ones."""

    objects: list[int]
    names: list[str]
    """Those of the new arrays."""
    result: Builder
    assignments: list[tuple[int, Setter, Builder]]
    is_one_array: bool
    """Whether the call only returns a new array, as most do."""

    def apply(self, objects: list[Any], arrays: list[Any]) -> Any:
        """Gives the result."""
        if self.is_one_array:
            return arrays[0]
        values = dict(enumerate(arrays, MAX_STEPS))
        if objects:
            values.update(zip(self.objects, objects, strict=True))
        for owner, put, build in self.assignments:
            put(values[owner], build(values))
        return self.result(values)


def effects(state: State, result: Any, made: list[Assignment]) -> tuple[Effects, list[Any]]:
    """With the new arrays that the result and the changes hold."""
    template = _Template(state)
    build = template.builder(result, "result")
    assignments = [(template.old(c.owner), c.set, template.builder(c.after, c.name)) for c in made]
    is_one_array = not made and bool(template.arrays) and template.arrays[0] is result
    return Effects(list(template.objects), template.names, build, assignments, is_one_array), template.arrays


class _Template:
    def __init__(self, state: State) -> None:
        self._state = state
        self.objects: dict[int, None] = {}
        self.arrays, self.names = list[Any](), list[str]()
        self._new: dict[int, tuple[Any, int]] = {}

    def old(self, step: int) -> int:
        self.objects[step] = None
        return step

    def builder(self, value: Any, name: str, depth: int = 0) -> Builder:
        state = self._state
        if state.is_atom(value):
            return lambda values: value
        if (step := state.found.get(id(value))) is not None:
            return operator.itemgetter(self.old(step))
        if id(value) in self._new:
            return operator.itemgetter(self._new[id(value)][1])
        role = state.layout(type(value)).role
        if role is Role.ARRAY and state.known.array_fields(value)[1]:
            self.arrays.append(value)
            self.names.append(name)
            self._new[id(value)] = value, (number := MAX_STEPS + len(self.arrays) - 1)
            return operator.itemgetter(number)
        if role in (Role.CONSTANT, Role.CLASS, Role.MODULE):
            return lambda values: value
        if depth > _MAX_DEPTH:
            raise Refusal(f"{name} is nested more than {_MAX_DEPTH} deep")
        return self._object(value, name, depth + 1)

    def _object(self, value: Any, name: str, depth: int) -> Builder:
        """An object is made first and filled afterwards, so it may contain itself. None of its class's code runs."""
        state, kind = self._state, type(value)
        layout, number = state.layout(kind), -1 - len(self._new)
        base: Any = layout.base
        parts: list[tuple[Setter, Any, str]] = []
        if isinstance(value, tuple):
            items = [self.builder(item, f"{name}[{at}]", depth) for at, item in enumerate(tuple.__iter__(value))]
            make = _tuple_maker(kind, base, items)
        elif kind is types.MethodType:
            function, owner = (self.builder(part, name, depth) for part in (value.__func__, value.__self__))
            make = lambda values: types.MethodType(function(values), owner(values))  # noqa: E731
        elif layout.role is Role.OBJECT and base in _MADE_EMPTY:
            make = lambda values: base.__new__(kind)  # noqa: E731
            parts += [(field.set, read(field.get, value), f".{field.name}") for field in layout.fields if field.set]
        elif remake := state.known.remade(value):
            make = lambda values: remake()  # noqa: E731
        else:
            raise Refusal(f"{name} is a new {kind.__qualname__}, which a graph cannot make")
        self._new[id(value)] = value, number
        if isinstance(value, list):
            parts += [(list.append, item, f"[{at}]") for at, item in enumerate(list.__iter__(value))]
        elif isinstance(value, dict):
            if not state.is_atom(tuple(dict.keys(value))):
                parts.append((_set_pairs, tuple(part for item in _base(value).items(value) for part in item), ""))
            else:
                parts += [(functools.partial(_set, k), v, f"[{k!r}]") for k, v in _base(value).items(value)]
            if isinstance(value, collections.defaultdict):
                parts.append((vars(collections.defaultdict)["default_factory"].__set__, value.default_factory, ""))
        attributes = attributes_of(value) if layout.has_dict and layout.role is Role.OBJECT else {}
        own = -1 - len(self._new)
        if id(attributes) in state.found or id(attributes) in self._new:  # as after `self.__dict__ = self`
            parts.append((_share_attributes, attributes, ".__dict__"))
            attributes = {}
        elif attributes:
            self._new[id(attributes)] = attributes, own
        fillers = [(put, self.builder(part, name + text, depth)) for put, part, text in parts if part is not MISSING]
        named = [(key, self.builder(part, f"{name}.{key}", depth)) for key, part in attributes.items()]

        def build(values: Values) -> Any:
            made = values[number] = make(values)
            if named:
                values[own] = attributes_of(made)
            for put, part in fillers:
                put(made, part(values))
            for key, part in named:
                values[own][key] = part(values)
            return made

        return build


_MADE_EMPTY = (
    object,
    Generic,
    list,
    dict,
    set,
    collections.OrderedDict,
    collections.defaultdict,
    types.SimpleNamespace,
)


def _tuple_maker(kind: Any, base: type, items: list[Builder]) -> Builder:
    if kind is base:
        return lambda values: kind([item(values) for item in items])
    return lambda values: tuple.__new__(kind, [item(values) for item in items])
