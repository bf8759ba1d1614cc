"""The places that a call can reach, visited before the call reads or changes them.

A container is visited whole. Of an object, a class or a module, only the attributes are visited that some line has
mentioned, so state that the call never names may change freely.
"""

from __future__ import annotations

import collections
import enum
import gc
import re
import sys
import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hipgraphs.frameworks.guards import steps
from hipgraphs.frameworks.guards.arguments import argument_paths
from hipgraphs.frameworks.guards.bytecode import BY_NAME, CALLED, INSPECTED, STORED, Key, Path
from hipgraphs.frameworks.guards.known import (
    CELL,
    Field,
    Known,
    Layout,
    Refusal,
    Role,
    Trust,
    fields,
    is_inert,
    is_written_in_python,
    set_items,
)
from hipgraphs.frameworks.guards.steps import MISSING, Guards, GuardStep, Label, Roots, attributes_of, is_dunder, read
from hipgraphs.memory.ranges import Span

MAX_STEPS = 200_000
_IMMUTABLE = 1 << 8
_WHOLE: Path = ()
_PLAIN_TABLES = (dict, collections.OrderedDict)
_STORED = (STORED,)
_ATOM, _OBJECT, _BY_IDENTITY = Role.ATOM, Role.OBJECT, (Role.CONSTANT, Role.CLASS, Role.MODULE)
_new = tuple.__new__
"""A model has thousands of steps, and this makes one in a third of the time."""
_DESCRIPTORS = {staticmethod: ("__func__",), classmethod: ("__func__",), property: ("fget", "fset", "fdel")}
_DECLARATIONS = ("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__")
"""These are made with their class, and are large."""
_ALWAYS = ("keys", "dtype", "_graphed", "_graphed_function")
"""`dict` and NumPy look the first two up from C. The others lead through a graphed function to the user's."""
_ACCESSORS = (types.WrapperDescriptorType, types.MemberDescriptorType, types.GetSetDescriptorType)
_BASES, *_CLASS_NAMES = fields(type, "__bases__", "__name__", "__qualname__")
_OF_A_CALL = ("__code__", "__defaults__", "__kwdefaults__", "__globals__")


class Table:
    """A dict as it was when the call first reached it. `owner` is the class, if it is a class's."""

    __slots__ = ("before", "children", "label", "live", "order", "owner", "step", "whole")

    def __init__(self, step: int, live: dict[Any, Any], label: int, owner: type | None = None) -> None:
        self.step, self.live, self.label, self.owner = step, live, label, owner
        self.before = live.copy() if type(live) is dict else dict(dict.items(live)) if dict.__len__(live) else {}
        self.order: Iterable[Any] = self.before
        if self.before and isinstance(live, collections.OrderedDict):
            self.order = list(collections.OrderedDict.keys(live))
        self.children: dict[Any, int] = {}
        self.whole = False


class FieldPlace(NamedTuple):
    """A field of the object of step `owner`, whose value is that of step `step`."""

    owner: int
    field: Field
    step: int


class State:
    def __init__(self, known: Known) -> None:
        self.known = known
        self.steps: list[GuardStep] = []
        self.values: list[Any] = []
        self.found: dict[int, int] = {}
        """The step of each object, by its id."""
        self.arrays: list[int] = []
        """The steps of the arrays on the device."""
        self.on_array: list[Callable[[Any], object]] = []
        self.tables: dict[int, Table] = {}
        self.empty: list[int] = []
        """The steps of dicts that were empty, and have no `Table`."""
        self.lists: list[tuple[int, list[Any]]] = []
        self.places: list[FieldPlace] = []
        self.stored: set[str] = set()
        """The names that a line has assigned to."""
        self.replaced: set[int] = set()
        """The ids of the objects that the call has taken out of their places."""
        self.reached_code: set[int] = set()
        self.all_functions_run = False
        """Set for compiled code, which stands for functions that are never seen to run."""
        self._labels: list[Label] = []
        self._layouts: dict[int, Layout] = {id(type(MISSING)): Layout(Role.ATOM)}
        self._kinds: list[type] = []
        """Classes may equal each other, so they go by their ids, which this keeps from being used again."""
        self._opened: set[int] = set()
        self._exposed: set[int] = set()
        self._pending = deque[tuple[int, Path]]()
        self._names: dict[str, set[Path]] = {name: {_WHOLE} for name in _ALWAYS}
        self._waiting = defaultdict[str, list[Any]](list)
        self._fields: dict[tuple[int, str], int] = {}
        self._ran: set[int] = set()
        self._functions = defaultdict[int, list[tuple[int, Any]]](list)
        self._methods = defaultdict[int, list[tuple[Table, str]]](list)
        self._namespaces: list[int] = []
        self._on_host: dict[int, Callable[[Any], Span]] = {}
        self._formats = False

    def add_call(self, roots: Roots, name: str, parameters: Sequence[str]) -> None:
        """The arguments come first, so that an array which is also state is known by its argument."""
        args, kwargs = roots[1:]
        all_paths = iter(argument_paths(self.known, roots))
        for number, container in ((1, args), (2, kwargs)):
            test, expected = (steps.LENGTH, len(args)) if number == 1 else (steps.KEYS, tuple(kwargs))
            step = GuardStep(steps.ROOT, -1, number, type(container), test, expected)
            parent = self._append(step, container, (-1, "args" if number == 1 else "kwargs"))
            items: Iterable[tuple[Any, Any]] = enumerate(args) if number == 1 else kwargs.items()
            for key, value in items:
                text = key if number == 2 else parameters[key] if key < len(parameters) else f"args[{key}]"
                fetch = steps.INDEX if number == 1 else steps.ITEM
                if paths := next(all_paths):
                    at = self._add(fetch, parent, key, value, (-1, text))
                    self._pending += [(at, path) for path in paths]
        self._drain()
        self._follow(self._add(steps.ROOT, -1, 0, roots[0], (-1, name)))

    def add_reading(self, name: str, getter: Callable[[], Any], value: Any) -> None:
        self._follow(self._add(steps.READ, -1, getter, value, (-1, name)))

    def check_readings(self) -> None:
        for number, (step, value) in enumerate(zip(self.steps, self.values, strict=True)):
            if step.fetch == steps.READ and not self.is_unchanged(value, read(step.key)):
                raise Refusal(f"it changes {self.name(number)}")

    def release(self) -> None:
        """A watch is full of cycles, and the call's objects must not wait for the collector."""
        self.__dict__.clear()

    def add_fixed(self, name: str, value: Any, path: Path = _WHOLE) -> None:
        """The guards hold it, so it must be something that lasts."""
        step = self.found.get(id(value))
        self._start(self._add(steps.FIXED, -1, value, value, (-1, name)) if step is None else step, path)

    def add_field(self, value: Any, field: Field) -> None:
        """Guards one more fact about an object, if it was there before the call."""
        if (step := self.found.get(id(value))) is not None:
            self._follow(self._field(step, field))

    def mention(self, name: str, path: Path = _WHOLE, *, stores: bool = False) -> None:
        """An attribute of any object may now be read, or a closure's variable if the name starts with a space."""
        if stores:
            self.stored.add(name)
        paths = self._names.setdefault(name, set())
        if path not in paths and name not in self.known.unread:
            paths.add(path)
            if waiting := self._waiting.get(name):
                self._waiting[name] = [place for place in waiting if not self._reach(place, name, path)]
                self._drain()
            self._mention_rest(path)

    def _mention_rest(self, path: Path) -> None:
        if path and type(path[0]) is str:
            self.mention(path[0], path[1:])

    def mention_all(self, names: Iterable[str], *, stores: bool = False) -> None:
        for name in names:
            self.mention(name, stores=stores)

    def mention_global(self, namespace: dict[str, Any], builtins: dict[str, Any], name: str, path: Path) -> None:
        step = self._item(self._fixed_table(namespace, ""), name)
        self._start(
            step if self.values[step] is not MISSING else self._item(self._fixed_table(builtins, ""), name), path
        )

    def _start(self, step: int, path: Path) -> None:
        """The names in a path that are taken of modules say nothing about other objects."""
        while path and type(path[0]) is str and type(module := self.values[step]) is types.ModuleType:
            if self.values[inside := self._item(self._module_table(module), path[0])] is MISSING:
                break
            step, path = inside, path[1:]
        self._follow(step, path)
        self._mention_rest(path)

    def mention_text(self) -> None:
        """A namespace's text, which C makes, shows all of its attributes."""
        self._formats = True
        self._expose_namespaces()

    def mention_fields(self, texts: Iterable[Any]) -> None:
        """The attributes that these would read as format strings."""
        for text in texts:
            if type(text) is str and "{" in text:
                self.mention_all(re.findall(r"\.(\w+)", text))

    def expose(self, value: Any, *, inherited: bool = False) -> None:
        """Any attribute of this object may now be read or written, and if `inherited`, any of its classes'."""
        kinds = value.__mro__ if isinstance(value, type) else ()
        for owner in (value, *kinds, *type(value).__mro__) if inherited else (value,):
            if (step := self.found.get(id(owner))) is not None and step not in self._exposed:
                self._exposed.add(step)
                self._follow(step)
                self._expose(step, owner)
        self._drain()

    def ran(self, code: types.CodeType) -> None:
        self._ran.add(id(code))
        for table, name in self._methods.pop(id(code), ()):
            self._reach(table, name, _WHOLE)
        for step, function in self._functions.pop(id(code), ()):
            self._enter(step, function)
        self._drain()

    def run_all(self) -> None:
        self.all_functions_run = True
        while self._methods:
            for table, name in self._methods.popitem()[1]:
                self._reach(table, name, _WHOLE)
        while self._functions:
            for step, function in self._functions.popitem()[1]:
                self._enter(step, function)
        self._drain()

    def guards(self, wanted: Sequence[int]) -> Guards:
        names = frozenset(self._names.keys() - self.known.unread)
        return Guards(self.steps, self._labels, names, wanted, steps.Sharing(self._on_host, self.values))

    def name(self, step: int) -> str:
        return steps.name_of(self._labels, step)

    def is_mentioned(self, name: str) -> bool:
        return name in self._names

    def is_in_arguments(self, step: int) -> bool:
        """Whether an argument leads to it, and no model is on the way."""
        while self.steps[step].parent >= 0:
            step = self.steps[step].parent
            if self.known.is_module(type(self.values[step])):
                return False
        return self.steps[step].fetch == steps.ROOT and self.steps[step].key > 0

    def layout(self, kind: type) -> Layout:
        if (layout := self._layouts.get(id(kind))) is None:
            layout = self._layouts[id(kind)] = self.known.layout(kind)
            self._kinds.append(kind)
        return layout

    def is_atom(self, value: Any) -> bool:
        kind = type(value)
        if kind is tuple or kind is frozenset:
            return all(map(self.is_atom, value))
        return self.layout(kind).role is _ATOM

    def is_unchanged(self, before: Any, after: Any) -> bool:
        """A getter may make a new tuple each time."""
        if type(before) is tuple and type(after) is tuple and len(before) == len(after):
            return all(map(self.is_unchanged, before, after))
        return before is after or (self.is_atom(before) and steps.same(before, after))

    def _append(self, step: tuple[Any, ...], value: Any, label: Label) -> int:
        if (number := len(self.values)) >= MAX_STEPS:
            raise Refusal(f"it reaches over {MAX_STEPS:,} values, such as {self.name(label[0])}")
        self.steps.append(_new(GuardStep, step))
        self.values.append(value)
        self._labels.append(label)
        return number

    def _add(self, fetch: int, parent: int, key: Any, value: Any, label: Label) -> int:
        """Guards what the value is, but nothing inside it. Gives the step at which it was first found."""
        kind = type(value)
        if kind in _PLAIN_TABLES and not value and fetch == steps.ITEM and id(value) not in self.found:
            # Most of a model's tables are empty, and need no more than this.
            number = self.found[id(value)] = self._append((fetch, parent, key, kind, steps.KEYS, ()), value, label)
            self._opened.add(number)
            self.empty.append(number)
            return number
        role = (self._layouts.get(id(kind)) or self.layout(kind)).role
        if role is _ATOM or ((kind is tuple or kind is frozenset) and self.is_atom(value)):
            return self._append((fetch, parent, key, None, steps.EQUAL, value), value, label)
        if role is not _OBJECT and (role in _BY_IDENTITY or (role is Role.BUILTIN and not _is_bound(value))):
            step = fetch, parent, key, None, steps.IS, value
        elif id(value) in self.found:
            step = fetch, parent, key, None, steps.ALIAS, self.found[id(value)]
        else:
            step = fetch, parent, key, kind, steps.OBJECT, None  # type: ignore[assignment]
        return self.found.setdefault(id(value), self._append(step, value, label))

    def _test(self, step: int, test: int, expected: Any) -> None:
        self.steps[step] = _new(GuardStep, (*self.steps[step][:4], test, expected))

    def _follow(self, step: int, path: Path = _WHOLE) -> None:
        self._pending.append((step, path))
        self._drain()

    def _drain(self) -> None:
        """Breadth first, so that each value is named by its shortest path."""
        pending = self._pending
        while pending:
            step, path = pending.popleft()
            if step not in self._opened and self.steps[step].test != steps.EQUAL and path != _STORED:
                self._open(step, self.values[step], path)

    def _open(self, step: int, value: Any, path: Path) -> None:
        kind = type(value)
        layout = self.layout(kind)
        role = layout.role
        if value is sys.modules and not (path and type(path[0]) is Key):
            raise Refusal("it reads sys.modules")
        if kind is dict and path and type(path[0]) is Key:
            self._pending.append((self._item(self._table(step, value, step), path[0].value), _WHOLE))
        elif role is Role.MODULE and path and type(path[0]) is str:
            self._in_module(value, path)
        elif kind is tuple and path == (INSPECTED,) and all(isinstance(item, type) for item in value):
            self._open_items(step, value, inspected=True)
        elif role is Role.CLASS:
            self._open_class(step, value, path)
        elif role is Role.BUILTIN:
            self._open_builtin(step, value, path)
        elif role is Role.UNKNOWN and not is_inert(value):
            raise Refusal(f"{self.name(step)} is a {kind.__qualname__}, whose state cannot be guarded")
        else:
            self._opened.add(step)
            if role is Role.MODULE:
                self._open_names(table := self._module_table(value))
                self._reach(table, "__getattr__", _WHOLE)
                self._open_type(kind)
            elif role in (Role.OBJECT, Role.ARRAY):
                self._open_object(step, value, layout)
            elif isinstance(value, enum.Enum):  # it goes by its identity, but has methods and attributes
                self._open_type(kind)
                self._open_attributes(step, value)
            else:
                self._open_constant(step, value)

    def _open_constant(self, step: int, value: Any) -> None:
        """These are called from C, where no watch sees what they are given."""
        if isinstance(value, np.ufunc) and value.__name__.endswith("(vectorized)"):
            raise Refusal(f"it uses {self.name(step)}, whose function cannot be guarded")
        if isinstance(value, _ACCESSORS) and self.steps[step].key != value.__name__:  # it has been given another name
            if value.__name__ in BY_NAME:
                raise Refusal(f"it uses {self.name(step)}, which takes attributes by computed names")
            self.mention(value.__name__, stores=True)

    def _in_module(self, module: Any, path: Path) -> None:
        """A module whose attribute is taken at once is not given to other code, so only that attribute counts."""
        table = self._module_table(module)
        step = self._item(table, path[0])
        self._pending.append((step, path[1:]))
        if type(module) is not types.ModuleType or self.values[step] is MISSING:
            self._pending.append((self.found[id(module)], _WHOLE))

    def _open_builtin(self, step: int, function: Any, path: Path) -> None:
        """A direct call is judged when it is made. One that C makes, as `map` does, would not be seen."""
        if path == (INSPECTED,):  # as by `hasattr`
            return
        seen = path == (CALLED,) and type(function).__module__ == "builtins"  # Cython's calls are never seen
        if not seen and (not self.known.is_safe_function(function) or function in _NEED_ARGUMENTS):
            raise Refusal(f"it uses {self.name(step)}, which is not known to be safe")
        if _is_bound(function):
            self.mention_fields([function.__self__])
            for name in ("__self__", "__qualname__"):
                field = Field(name, vars(types.BuiltinFunctionType)[name].__get__)
                self._pending.append((self._field(step, field), _WHOLE))

    def _open_class(self, step: int, kind: type, path: Path) -> None:
        base: Any = kind
        while is_written_in_python(base):
            base = base.__base__
        if not self.known.is_safe_class(base):
            if path == (INSPECTED,):
                return self._open_type(type(kind))
            raise Refusal(f"it uses {kind.__module__}.{kind.__qualname__}, which is not known to be safe")
        self._opened.add(step)
        self._open_type(kind)
        self._open_type(type(kind))

    def _open_type(self, kind: type) -> None:
        for base in kind.__mro__:
            if not base.__flags__ & _IMMUTABLE and is_written_in_python(base):
                namespace = gc.get_referents(vars(base))[0]
                if id(namespace) not in self.tables:
                    step = self._add(steps.FIXED, -1, base, base, (-1, base.__name__))
                    self._append(
                        (steps.CALL, step, _BASES.get, None, steps.EQUAL, base.__bases__), None, (step, ".__bases__")
                    )
                    for field in _CLASS_NAMES:
                        self._wait(FieldPlace(step, field, -1), field.name)
                    self._open_names(self._fixed_table(namespace, base.__name__, base))

    def _open_object(self, step: int, value: Any, layout: Layout) -> None:
        kind, own = type(value), layout.fields
        if layout.role is Role.ARRAY:
            own, on_device = self.known.array_fields(value)
            if on_device:
                self.arrays.append(step)
                for notice in self.on_array:
                    notice(value)
        if kind is not layout.base and id(kind) not in self._opened:
            self._opened.add(id(kind))
            self._open_type(kind)
        if isinstance(value, list | tuple):
            self._open_items(step, value)
        elif isinstance(value, dict):
            self._open_dict(step, value)
        elif kind is types.FunctionType:
            self._wait_for_call(step, value)
        elif self.layout(layout.base).role is Role.ATOM:
            own = (Field("", layout.base.__repr__),)  # type: ignore[arg-type]
        for field in own:
            if field.named:
                self._wait(FieldPlace(step, field, -1), field.name)
                continue
            self._pending.append((at := self._field(step, field), _WHOLE))
            if field.span is not None:
                if type(contents := self.values[at]) is not tuple:
                    raise Refusal(f"{self.name(step)} is {contents}, which is not compared on each call")
                self._on_host[step] = field.span
        if layout.has_dict:
            self._open_attributes(step, value)
        if kind is types.SimpleNamespace:
            self._namespaces.append(step)
            self._expose_namespaces()

    def _open_attributes(self, step: int, value: Any) -> None:
        attributes = attributes_of(value)
        at = self._add(steps.ATTRIBUTES, step, None, attributes, (step, ".__dict__"))
        self._open_names(self._table(at, attributes, step))

    def _expose_namespaces(self) -> None:
        """C compares two namespaces by all of their attributes, too."""
        for step in self._namespaces if self._formats or len(self._namespaces) > 1 else ():
            self._expose(step, self.values[step])

    def _open_items(self, step: int, sequence: Any, *, inspected: bool = False) -> None:
        items = list((list if isinstance(sequence, list) else tuple).__iter__(sequence))
        self._test(step, steps.LENGTH, len(items))
        if isinstance(sequence, list):
            self.lists.append((step, items))
        getter = self.steps[step].key
        for at, item in enumerate(items):
            is_key = (getter is _flat_items and not at % 2) or getter is set_items
            path = (INSPECTED,) if is_key or inspected else _WHOLE  # a class that is a key is there to be compared
            self._pending.append((self._add(steps.INDEX, step, at, item, (step, f"[{at}]")), path))

    def _open_dict(self, step: int, value: dict[Any, Any]) -> None:
        table = self._table(step, value, step)
        table.whole = True
        keys = tuple(table.before)
        if not self.is_atom(keys):
            self._pending.append((self._field(step, _ITEMS), _WHOLE))
            return
        self._test(step, steps.KEYS, keys)
        for key in keys:
            self._pending.append((self._item(table, key), _WHOLE))
        if len(keys) > 1 and isinstance(value, collections.OrderedDict):
            self._field(step, _ORDER)

    def _open_names(self, table: Table) -> None:
        if self.steps[table.step].test != steps.OBJECT and self.steps[table.step].test != steps.IS:
            return
        self._test(table.step, steps.NAMES, tuple(table.before))
        names, waiting, is_class = self._names, self._waiting, table.owner is not None
        for name, value in table.before.items():
            if not is_class and name not in names:
                waiting[name].append(table)
            elif not is_class or not is_dunder(name):
                self._wait(table, name)
            elif name in _DECLARATIONS:
                continue
            elif self._wait_to_run(table, name) or not (value is None or callable(value)):
                self._wait(table, name)
            else:  # Python calls these without naming them
                self._reach(table, name, (CALLED,))

    def _wait_to_run(self, table: Table, name: str) -> bool:
        """A method that no line names matters only if it runs. Gives whether it is one."""
        value = table.before[name]
        functions = [getattr(value, part) for part in _DESCRIPTORS.get(type(value), ())] or [value]
        if not all(type(function) is types.FunctionType for function in functions if function is not None):
            return False
        for code in (function.__code__ for function in functions if function is not None):
            if id(code) in self._ran or self.all_functions_run:
                self._reach(table, name, _WHOLE)
            else:
                self._methods[id(code)].append((table, name))
        return value is not None

    def _wait(self, waiting: Table | FieldPlace, name: str) -> None:
        for path in self._names.get(name, ()):
            if self._reach(waiting, name, path):
                return
        self._waiting[name].append(waiting)

    def _reach(self, waiting: Table | FieldPlace, name: str, path: Path) -> bool:
        """Whether another path could lead no further."""
        if isinstance(waiting, FieldPlace):
            step = self._field(waiting.owner, waiting.field)
        else:
            step, path = self._item(waiting, name), _WHOLE if waiting.owner and path == _STORED else path
        if step in self._opened or self.steps[step].test == steps.EQUAL:
            return True
        self._pending.append((step, path))
        if not path:
            return True
        kind = type(self.values[step])
        by_parts = kind in (dict, tuple) or self.layout(kind).role in (Role.MODULE, Role.CLASS, Role.BUILTIN)
        return not (by_parts or path == _STORED)

    def _expose(self, step: int, value: Any) -> None:
        for field in self.layout(type(value)).fields:
            self._pending.append((self._field(step, field), _WHOLE))
        if not type(value).__dictoffset__:
            return
        namespace = gc.get_referents(vars(value))[0] if isinstance(value, type) else attributes_of(value)
        if (table := self.tables.get(id(namespace))) is not None:
            names = [n for n in table.before if n not in self.known.unread and not (table.owner and is_dunder(n))]
            names = [name for name in names if not (table.owner and self._wait_to_run(table, name))]
            self._pending += [(self._item(table, name), _WHOLE) for name in names]
            table.whole = True
            self._test(table.step, steps.KEYS, tuple(table.before))

    def _wait_for_call(self, step: int, function: Any) -> None:
        self.reached_code.add(key := id(function.__code__))
        if key in self._ran or self.all_functions_run:
            self._enter(step, function)
        else:
            self._functions[key].append((step, function))

    def _enter(self, step: int, function: Any) -> None:
        """Its globals are guarded name by name, so here it only matters whose they are. The code is its first field."""
        opaque = self.known.trust(function.__code__) is Trust.OPAQUE
        for field in self.layout(types.FunctionType).fields[: 1 if opaque else None]:
            if field.name == "__globals__":
                label = (step, ".__globals__")
                self._append(GuardStep(steps.CALL, step, field.get, None, steps.IS, function.__globals__), None, label)
            elif field.name in _OF_A_CALL:
                self._pending.append((self._field(step, field), _WHOLE))
        if function.__closure__ and not opaque:
            closure = next(field for field in self.layout(types.FunctionType).fields if field.name == "__closure__")
            cells = self._field(step, closure)
            self._test(cells, steps.LENGTH, len(function.__closure__))
            for at, (name, cell) in enumerate(zip(function.__code__.co_freevars, function.__closure__, strict=True)):
                self._wait(FieldPlace(self._add(steps.INDEX, cells, at, cell, (-1, name)), CELL, -1), f" {name}")

    def _table(self, step: int, live: dict[Any, Any], label: int, owner: type | None = None) -> Table:
        if (table := self.tables.get(id(live))) is None:
            table = self.tables[id(live)] = Table(step, live, label, owner)
        return table

    def _fixed_table(self, namespace: dict[str, Any], name: str, owner: type | None = None) -> Table:
        if (table := self.tables.get(id(namespace))) is not None:
            return table
        step = self._append(GuardStep(steps.FIXED, -1, namespace, None, steps.IS, namespace), namespace, (-1, name))
        self.found.setdefault(id(namespace), step)
        return self._table(step, namespace, step if name else -1, owner)

    def _module_table(self, module: Any) -> Table:
        namespace = attributes_of(module)
        return self._fixed_table(namespace, namespace.get("__name__", "a module"))

    def _item(self, table: Table, key: Any) -> int:
        if (step := table.children.get(key)) is None:
            if table.label < 0:
                label = -1, key
            elif table.label != table.step or self.steps[table.step].fetch == steps.FIXED:
                label = table.label, f".{key}"
            elif self._labels[table.step][1][1:] in self.known.tables:
                label = self._labels[table.step][0], f".{key}"
            else:
                label = table.step, f"[{key!r}]"
            step = table.children[key] = self._add(steps.ITEM, table.step, key, table.before.get(key, MISSING), label)
        return step

    def _field(self, owner: int, field: Field) -> int:
        if (step := self._fields.get((owner, field.name))) is None:
            text = f".{field.name}" if field.name and field is not CELL else ""
            value = read(field.get, self.values[owner])
            step = self._fields[owner, field.name] = self._add(steps.CALL, owner, field.get, value, (owner, text))
            self.places.append(FieldPlace(owner, field, step))
        return step


def _is_bound(function: Any) -> bool:
    """Whether a C function is a method of one object, and so is made anew each time."""
    return type(function) is types.BuiltinFunctionType and function.__module__ is None and function.__self__ is not None


def _flat_items(table: dict[Any, Any]) -> tuple[Any, ...]:
    items = collections.OrderedDict.items(table) if isinstance(table, collections.OrderedDict) else dict.items(table)
    return tuple(part for item in items for part in item)


_NEED_ARGUMENTS = (getattr, hasattr, setattr, delattr, vars, dir, id, hash)
"""These are safe only where the watch can see what they are given."""
_ITEMS = Field("items()", _flat_items)
_ORDER = Field("keys()", lambda table: tuple(collections.OrderedDict.keys(table)))
