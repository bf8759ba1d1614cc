"""Following a call's Python as it runs: each new line, and each call of a C function."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import inspect
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from hipgraphs.frameworks.guards import bytecode
from hipgraphs.frameworks.guards.bytecode import Code, Line, code_of, value_of
from hipgraphs.frameworks.guards.known import Field, Refusal, Trust, function_name, is_inert, is_program
from hipgraphs.frameworks.guards.state import State
from hipgraphs.frameworks.guards.steps import MISSING
from hipgraphs.graph.origin import Origin

logger = logging.getLogger("hipgraphs")
_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_pause, _resume = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((f"PyThreadState_{verb}Tracing", ctypes.pythonapi))
    for verb in ("Enter", "Leave")
)
_BY_NAME = {getattr: False, hasattr: False, setattr: True, delattr: True}
_FORMATTERS = ("format", "format_map")
_WHOLE_OBJECT = ("__reduce__", "__reduce_ex__", "__getstate__", "__dir__")
_IMPORTS_NOTHING = ("_handle_fromlist", "parent", "has_location")
"""Parts of importlib that run for a module which is loaded, or for an attribute that it lacks."""
_IDENTITY = Field("id", id)
Tracer = Callable[[FrameType, str, Any], Any]


class _Function(NamedTuple):
    """`code` keeps its id from being used again."""

    code: CodeType
    globals: dict[str, Any]
    trust: Trust
    on_line: Tracer


class Watch:
    """After a refusal the call goes on unwatched. If the watch is `strict`, the refusal is raised in the call."""

    def __init__(self, state: State, *, strict: bool = False) -> None:
        self.state, self.strict = state, strict
        self.refusal: Refusal | None = None
        self.where = Origin()
        self.lines: set[tuple[int, ...]] = set()
        """Each line that ran, with the ids of its code and its globals."""
        self.facts: set[str] = set()
        """What a library has noticed, for its recorder."""
        self.on_accepted: Callable[[Any], object] = lambda function: None
        """Lets a library tell its recorder of a C function that is about to run."""
        self.awaited: tuple[CodeType, Callable[[FrameType], Callable[[Any], object]]] | None = None
        """Some code, and what is given its next frame. That returns what is to be given the frame's result."""
        self.early_code: list[CodeType] | None = None
        """If set, code may be reached after it has run. A compiler's guards call it before they say what they read."""
        self.withdraw: Callable[[], bool] = lambda: True
        """Takes a library's own hooks out of a refused call. It is tried again until it gives true."""
        self.on_program_line: Callable[[Origin], object] | None = None
        """Called before each line of the program, each time that it runs."""
        self._known, self._thread = state.known, _thread_state()
        self._functions: dict[int, _Function] = {}
        self._followed: set[int] = set()
        self._defined: set[int] = set()
        self._safe: set[Any] = set()
        self._paused = False

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        before = sys.gettrace()
        with profiling(self._on_builtin):
            try:
                sys.settrace(self._on_call)
                yield
                if (sys.gettrace(), sys.getprofile()) != (self._on_call, self._on_builtin):
                    self.refuse("a debugger or an exception interrupted its record", passing=True)
                self.attempt(self._check_reached, *self.early_code or ())
            finally:
                sys.settrace(before)

    @staticmethod
    def callbacks() -> list[Any]:
        """The code that the interpreter calls."""
        constants = (*Watch._meet.__code__.co_consts, *Watch._until_return.__code__.co_consts)
        inner = (constant for constant in constants if type(constant) is CodeType)
        return [Watch._on_call, Watch._on_builtin, Watch._withdraw_later, *inner]

    def unwatched(self, function: Callable[..., Any], *args: Any) -> Any:
        """Runs our own code at full speed."""
        if self._paused:
            return function(*args)
        try:
            self._paused = True
            _pause(self._thread)
            return function(*args)
        finally:
            _resume(self._thread)
            self._paused = False

    def watched(self, function: Callable[..., Any], *args: Any) -> Any:
        """Runs the user's code from within `unwatched`."""
        try:
            _resume(self._thread)
            self._paused = False
            return function(*args)
        finally:
            self._paused = True
            _pause(self._thread)

    def refuse(self, why: str | Refusal, *, passing: bool = False, operator: str | None = None) -> None:
        if self.refusal is None:
            self.refusal = Refusal(why, passing=passing) if isinstance(why, str) else why.with_traceback(None)
            self.where = origin_of(operator)
            is_withdrawn = self.withdraw()
            if sys.gettrace() == self._on_call:
                sys.setprofile(None if is_withdrawn else functools.partial(self._withdraw_later, _callers()))
                sys.settrace(None)
        if self.strict:
            raise Refusal(str(self.refusal))

    def _withdraw_later(self, callers: set[FrameType], frame: FrameType, event: str, argument: Any) -> None:
        """A newer frame may have been called from the middle of an operator, which counts on the hooks."""
        if frame in callers and self.withdraw():
            sys.setprofile(None)

    def attempt(self, action: Callable[..., Any], *args: Any, operator: str | None = None) -> Any:
        """What we do not understand must cost the call its graph, and not its result."""
        try:
            return None if self.refusal else action(*args)
        except Refusal as refusal:
            self.refuse(refusal, operator=operator)
        except Exception as error:
            logger.debug("a record failed", exc_info=True)
            self.refuse(f"it could not be recorded ({type(error).__name__}: {error})", operator=operator)
        return None

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        if self.refusal is not None:
            return None
        function = self._functions.get(id(frame.f_code))
        if function is None or function.globals is not frame.f_globals:
            function = self.attempt(self._meet, frame)
            if function is None:
                return None
        trust = function.trust
        if trust is not Trust.PROGRAM and (trust is not Trust.LIBRARY or self._is_trusted_call(frame)):
            # This marks the frame as opaque, for its callees.
            frame.f_trace_lines = trust is Trust.THROUGH
            return None
        if id(frame.f_code) not in self._followed:
            self.attempt(self._start, frame)
        if self.awaited is not None and self.awaited[0] is frame.f_code:
            on_entry, self.awaited = self.awaited[1], None
            return self._until_return(function.on_line, self.attempt(on_entry, frame))
        return function.on_line

    def _until_return(self, on_line: Tracer, on_return: Callable[[Any], object]) -> Tracer:
        def on_event(frame: FrameType, event: str, argument: Any) -> Tracer:
            on_line(frame, event, argument)
            if event == "return":
                self.attempt(on_return, argument)
            return on_event

        return on_event

    def _is_trusted_call(self, frame: FrameType) -> bool:
        if (caller := frame.f_back) is None or caller.f_trace_lines:
            return False
        function = self._functions.get(id(caller.f_code))
        wrapped = id(frame.f_code) in self.state.reached_code
        return not (function and function.trust is Trust.WRAPPER and wrapped)

    def _meet(self, frame: FrameType) -> _Function:
        code, seen = frame.f_code, set[int | None]()

        def on_line(frame: FrameType, event: str, argument: Any) -> Tracer | None:
            if event == "line" and frame.f_lineno not in seen:
                self.attempt(self._run_line, frame, frame.f_lineno, seen)
            return on_line

        if not code.co_flags & inspect.CO_OPTIMIZED or code.co_filename.startswith("<frozen importlib._bootstrap"):
            if code.co_name not in _IMPORTS_NOTHING:
                raise Refusal("it imports a module or defines a class", passing=True)
            return _Function(code, frame.f_globals, Trust.OPAQUE, on_line)
        self._defined.update(id(constant) for constant in code.co_consts if type(constant) is CodeType)
        self.state.ran(code)
        self._known.on_first_call(frame, self)
        function = self._functions[id(code)] = _Function(code, frame.f_globals, self._known.trust(code), on_line)
        return function

    def _start(self, frame: FrameType) -> None:
        code = frame.f_code
        self._followed.add(id(code))
        closed = code.co_freevars not in ((), ("__class__",))
        if closed or (self._functions[id(code)].trust is Trust.PROGRAM and is_program(code.co_filename)):
            if self.early_code is None:
                self._check_reached(code)
            else:
                self.early_code.append(code)
        self._mention(frame, code_of(code).line(None))

    def _check_reached(self, *codes: CodeType) -> None:
        for code in codes:
            if id(code) not in self.state.reached_code and id(code) not in self._defined:
                raise Refusal(f"{code.co_qualname} is called from a place that cannot be guarded")

    def _run_line(self, frame: FrameType, number: int, seen: set[int | None]) -> None:
        code = code_of(frame.f_code)
        line = code.line(number)
        if (key := (id(frame.f_code), id(frame.f_globals), number)) not in self.lines:
            self.lines.add(key)
            self._mention(frame, line)
        for expression in line.exposed:
            self._expose(value_of(expression, frame))
        if line.by_name and not self._fills_new_object(frame):
            names = [value for value in frame.f_locals.values() if type(value) is str]
            self.state.mention_all([*names, *code.strings], stores=True)
        if self.on_program_line is not None and is_program(frame.f_code.co_filename):
            self.on_program_line(Origin(None, frame.f_code.co_filename, number, frame.f_code.co_name))
        elif not (line.exposed or line.by_name):
            seen.add(number)

    def _fills_new_object(self, frame: FrameType) -> bool:
        return frame.f_code in self._known.initializers and id(frame.f_locals["self"]) not in self.state.found

    def _mention(self, frame: FrameType, line: Line) -> None:
        state = self.state
        for scope, name, path, stores in line.mentions:
            if scope == bytecode.GLOBAL:
                state.stored.update([name] if stores else [])
                state.mention_global(frame.f_globals, frame.f_builtins, name, path)
            elif scope == bytecode.IMPORT:
                self._import(
                    importlib.util.resolve_name("." * name[1] + name[0], frame.f_globals.get("__package__")), path
                )
            else:
                state.mention(name if scope == bytecode.ATTRIBUTE else f" {name}", path, stores=stores)
            if (path[-1] if path else name) in _FORMATTERS:  # it is not called here, and `map` would call it unseen
                state.mention_fields([*frame.f_code.co_consts, *state.values])
        if line.formats:
            state.mention_text()

    def _import(self, name: str, path: bytecode.Path) -> None:
        """`import a.b` gives `a`, and `import a.b as c` gives `b`."""
        for wanted in [name] if path else {name, name.partition(".")[0]}:
            if (module := sys.modules.get(wanted)) is None:
                raise Refusal(f"it imports {wanted}", passing=True)
            self.state.add_fixed(wanted, module, path)

    def _expose(self, value: Any, *, inherited: bool = False) -> None:
        if value is MISSING:
            raise Refusal("it reads attributes by computed names, of an object that is computed too")
        self.state.expose(value, inherited=inherited)

    def _on_builtin(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and self.refusal is None and frame.f_trace_lines and id(frame.f_code) in self._followed:
            # Methods are bound anew for each call, so the owner's type and the name stand for one.
            key = type(function.__self__), function.__qualname__, function.__module__
            if key not in self._safe:
                self.attempt(self._judge, frame, function, key)

    def _judge(self, frame: FrameType, function: Any, key: Any) -> None:
        name, owner = function.__name__, function.__self__
        if function.__module__ == "builtins" and (function in _BY_NAME or function in (vars, dir, id, hash)):
            self._with_arguments(frame, function, code_of(frame.f_code))
        elif name in _WHOLE_OBJECT:
            self.state.expose(owner)
        elif name in _FORMATTERS and type(owner) is str:
            self.state.mention_fields([owner])
        elif function is warnings.warn:  # one that is shown runs Python, which writes to a file
            self.state.add_fixed("warnings", warnings, ("filters",))
        elif owner is sys and name in ("exc_info", "exception") and frame.f_globals is vars(contextlib):
            pass  # `ExitStack` needs that only to chain exceptions
        elif is_inert(owner) or self._known.on_builtin(function, self):
            pass
        elif self._known.is_safe_function(function):
            self._safe.add(key)
        else:
            where = function_name(function)[0]
            prefix = where if isinstance(where, str) else where.__name__
            raise Refusal(f"it calls {f'{prefix}.{name}'.removeprefix('builtins.')}, which a graph cannot repeat")

    def _with_arguments(self, frame: FrameType, function: Any, code: Code) -> None:
        arguments = code.arguments(frame.f_lasti)
        name = value_of(arguments[1], frame) if function in _BY_NAME and len(arguments) > 1 else MISSING
        if type(name) is str and name != "__dict__":
            self.state.mention(name, (bytecode.INSPECTED,) * (function is hasattr), stores=_BY_NAME[function])
            return
        owner = value_of(arguments[0], frame) if arguments else MISSING
        if function not in (id, hash):
            self._expose(owner, inherited=function is not vars)
        elif owner is not MISSING:
            self.state.add_field(owner, _IDENTITY)
        elif function is id:
            raise Refusal("it takes the id of an object that is computed")


@contextlib.contextmanager
def profiling(function: Tracer) -> Iterator[None]:
    before: Any = sys.getprofile()
    try:
        sys.setprofile(function)
        yield
    finally:
        sys.setprofile(before if callable(before) else None)
        if hasattr(before, "enable"):  # cProfile's function is written in C, and only it can set that again
            before.enable()


def _callers() -> set[FrameType]:
    """Those of the function that asks. Its own frame would hold the set, and so itself."""
    return {frame for frame, _ in traceback.walk_stack(sys._getframe(2))}


def origin_of(operator: str | None = None) -> Origin:
    """The operator, at the innermost line of the program."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if (own := _programs.get(code.co_filename)) is None:
            own = _programs[code.co_filename] = is_program(code.co_filename)
        if own:
            return _origin(operator, code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return Origin(operator)


_programs: dict[str, bool] = {}
_origin = functools.lru_cache(4096)(Origin)
