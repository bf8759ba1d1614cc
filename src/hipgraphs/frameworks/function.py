"""A function that runs as a graph: which key a call has, and how far that key has come.

A key's first call is eager. The next two are each captured and launched, so no call does its work twice. The two
captures are compared, and the second serves from then on.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import types
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from threading import get_ident
from typing import Any

import attrs

from hipgraphs.checks import Unique, as_int, warn
from hipgraphs.errors import ArgumentError, CaptureError, CaptureWarning, DeviceError, PerformanceWarning
from hipgraphs.frameworks.capture import Call, Capture
from hipgraphs.frameworks.checking import checked
from hipgraphs.frameworks.drift import drift
from hipgraphs.frameworks.keys import described, key_of, named_call
from hipgraphs.frameworks.library import Library, Pool
from hipgraphs.frameworks.recording import Recording
from hipgraphs.frameworks.replay import Replay
from hipgraphs.frameworks.report import Variant
from hipgraphs.frameworks.trees import leaves
from hipgraphs.frameworks.tuning import tuned
from hipgraphs.frameworks.turns import turns_on
from hipgraphs.frameworks.wiring import shape_of, wired
from hipgraphs.graph.graph import Graph
from hipgraphs.passes.width import DEFAULT_LANES, MAX_LANES

_NEW_KEYS_IN_A_ROW = 8
_MAX_WARM_UPS = 3
_WAITING_KEYS_FOR_A_GRAPH = 4
Key = tuple[Hashable, Hashable]
"""The call's own key, and the library's state."""


@attrs.define(eq=False)
class _Progress:
    """A key that has no graph yet."""

    warm_ups: int = 0
    warm: bool = False
    obstacles: int = 0
    first: Capture | None = None
    drifted: bool = False
    refused: bool = False


@attrs.define(eq=False)
class _Entry:
    replay: Replay
    variant: Variant
    state: Hashable
    hasty: bool
    """Whether it may be launched before `state` is known to hold, since a wrong launch can be ignored."""
    keeps_arrays: bool
    used: int


def graphed(
    function: Callable[..., Any] | None = None,
    /,
    *,
    reuse_outputs: bool = False,
    fallback: bool = False,
    check: bool = False,
    lanes: int = DEFAULT_LANES,
    max_graphs: int = 64,
) -> Any:
    """`function`, a function or module of PyTorch or CuPy, as one that gives the same by launching a graph.

    With `reuse_outputs`, a result lasts only until the next call. With `fallback`, what cannot be captured runs
    eagerly, with one warning. With `check`, each launch is compared with the function. `lanes` is the most operators
    that run side by side, and `max_graphs` the most keys that have a graph. With no function, this gives a decorator.

    Raises `ArgumentError` if `function` is not callable. A call raises `CaptureError` if the function cannot be
    captured and there is no `fallback`, or if `check` finds a difference.
    """
    options = Options(
        reuse_outputs, fallback, check, as_int("lanes", lanes, 1, MAX_LANES), as_int("max_graphs", max_graphs, 1, 2**31)
    )
    return functools.partial(Graphed, options=options) if function is None else Graphed(function, options)


@attrs.frozen
class Options:
    reuse_outputs: bool = False
    fallback: bool = False
    check: bool = False
    lanes: int = DEFAULT_LANES
    max_graphs: int = 64


class Graphed(Unique):
    """Made by `graphed`. `hits`, `captures` and `eager_calls` count the calls of each kind."""

    def __init__(self, function: Callable[..., Any], options: Options, library: Library | None = None) -> None:
        if not callable(function):
            raise ArgumentError(f"graphed takes a function or a module, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._options, self._library = function, options, library
        self._name = getattr(function, "__name__", type(function).__name__)
        self._turns = None if library is None else turns_on(library.device)
        self.hits = self.captures = self.eager_calls = 0
        self._entries: dict[Key, _Entry] = {}
        self._latest: dict[Hashable, _Entry] = {}
        self._waiting: dict[Key, _Progress] = {}
        self._pool: Pool | None = None
        self._proving_pool: Callable[[], Pool | None] = lambda: None
        self._warned: set[str] = set()
        self._new_keys: list[dict[str, Hashable]] = []
        self._calls_at_new_key = self._generation = 0

    @property
    def variants(self) -> list[Variant]:
        """For each key that has a graph: that graph, its hits, its lanes, and what is rebound or copied."""
        return [entry.variant for entry in list(self._entries.values())]

    @property
    def graphs(self) -> list[Graph]:
        return [variant.graph for variant in self.variants]

    def clear(self) -> None:
        """Forget every graph, so that Python state is read anew."""
        with self._turns.lock if self._turns else contextlib.nullcontext():
            self._forget()
            self._pool = None

    def __repr__(self) -> str:
        counts = f"{self.hits:,} hits, {self.captures:,} captures, {self.eager_calls:,} eager calls"
        return "\n".join([f"graphed({self._name}): {counts}", *map(repr, self.variants)])

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        library, turns = self._library, self._turns
        if library is None or turns is None:
            library = self._library = _library_for(self._function, (args, kwargs), self._options.lanes)
            turns = self._turns = turns_on(library.device)
        if turns.watched and (turns.watched == get_ident() or library.is_helper_thread()):  # one calls another
            return self._function(*args, **kwargs)
        with turns.lock:
            if (stream := library.stream()) != turns.stream:
                turns.move_to(stream, library)
            arrays: list[Any] = []
            try:
                key = key_of(library, args, kwargs, arrays)
            except CaptureError as error:
                return self._fall_back(error, args, kwargs)
            entry = self._latest.get(key)
            if entry is not None and entry.hasty and not (entry.replay.guards and entry.replay.conflict(arrays)):
                result = entry.replay.run(arrays.copy(), stream)
                if entry.state == library.state():
                    entry.variant.hits += 1
                    entry.used = self.hits = self.hits + 1
                    return result
            return self._look_up(library, (key, library.state()), args, kwargs, arrays)

    def _look_up(self, library: Library, key: Key, args: Any, kwargs: Any, arrays: list[Any]) -> Any:
        if (entry := self._entries.get(key)) is None:
            return self._advance(library, key, named_call(self._function, library, args, kwargs, arrays))
        self._latest[key[0]], replay = entry, entry.replay
        if replay.guards and (name := replay.conflict(arrays)):
            self._warn_once("conflict", f"{self._name} runs eagerly when {_conflict(name)}", PerformanceWarning)
            return self._eagerly(args, kwargs)
        entry.variant.hits += 1
        entry.used = self.hits = self.hits + 1
        if self._options.check:
            call = Call(args, kwargs, library.attached(), arrays, [])
            return checked(library, replay, call, lambda: self._observed(library, call)[0])
        return replay.run(arrays, library.stream())

    def _forget(self, key: Key | None = None) -> None:
        """That key's graph, or all."""
        self._latest.clear()
        if key is None:
            self._entries.clear()
            self._waiting.clear()
        else:
            self._entries.pop(key, None)

    def _advance(self, library: Library, key: Key, call: Call) -> Any:
        if (progress := self._waiting.pop(key, None)) is None:
            progress = _Progress()
            self._note_new_key(library, call)
        self._wait(key, progress)
        if progress.refused:
            return self._eagerly(call.args, call.kwargs)
        if not progress.warm:
            return self._warm_up(library, call, progress)
        try:
            capture, plain = self._capture(library, key, call, progress.first)
        except CaptureError as error:
            progress.refused = self._options.fallback
            return self._fall_back(error, call.args, call.kwargs)
        first, progress.first = progress.first, None
        if first is None or (difference := drift(first, capture)):
            result = plain.run(list(call.arrays), library.stream())
            if first is None:
                capture.stand_ins.clear()  # its pool stays, so that the second capture has other addresses
                progress.first = capture
            elif progress.drifted:
                progress.refused = self._options.fallback
                self._give_up(CaptureError(f"{self._name} depends on Python state that changes: {difference}"))
            progress.drifted |= first is not None
            return result
        replay = self._keep(library, key, call, capture, first, plain)
        del first, capture, plain
        if self._proving_pool() is None:
            library.release_memory()
        return replay.run(list(call.arrays), library.stream())

    def _wait(self, key: Key, progress: _Progress) -> None:
        self._waiting[key] = progress
        if len(self._waiting) > _WAITING_KEYS_FOR_A_GRAPH * self._options.max_graphs:
            del self._waiting[next(iter(self._waiting))]

    def _warm_up(self, library: Library, call: Call, progress: _Progress) -> Any:
        result, recording = self._observed(library, call)
        self.eager_calls += 1
        progress.warm_ups += 1
        progress.warm = recording.settled or progress.warm_ups >= _MAX_WARM_UPS
        if recording.refusal:
            progress.refused = self._options.fallback
            self._give_up(recording.refusal)
        elif recording.obstacle and self._options.fallback:  # a capture that fails would run some Python twice
            progress.obstacles += 1
            progress.warm, progress.refused = False, progress.obstacles > 1
            if progress.refused:
                self._give_up(recording.obstacle)
        if self._generation != library.generation:
            self._generation = library.generation
            self._forget()
            with contextlib.suppress(CaptureError):
                self._wait((key_of(library, call.args, call.kwargs, []), library.state()), progress)
        return result

    def _observed(self, library: Library, call: Call) -> tuple[Any, Recording]:
        recording = Recording(library.device)
        with self._inside(), library.warm_up(recording):
            return library.call(self._function, *call.tree())[0], recording

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        assert self._turns is not None
        self._turns.watched = get_ident()
        try:
            yield
        finally:
            self._turns.watched = None

    def _capture(self, library: Library, key: Key, call: Call, first: Capture | None) -> tuple[Capture, Replay]:
        if first is None:
            pool = self._proving_pool() or Pool(proving=True)
            self._proving_pool = weakref.ref(pool)
        else:
            pool = self._pool = self._pool or Pool(proving=False)
        with self._inside():
            capture = Capture(library, self._function, call, pool, first, _dropper(self, key))
        self.captures += 1
        plain = Replay(capture, wired(capture, {}))
        if name := plain.conflict(call.arrays):
            raise CaptureError(f"{self._name} cannot be captured, since {_conflict(name)}")
        return capture, plain

    def _keep(self, library: Library, key: Key, call: Call, capture: Capture, first: Capture, plain: Replay) -> Replay:
        replay, copied, note = tuned(capture, first, call, plain, self._options.lanes)
        if self._options.reuse_outputs:
            replay.reuse_outputs()
        capture.recording.kept += replay.stand_ins  # until its last launch has ended, on whichever stream
        rebound = [region.name for region in (*capture.inputs, *capture.outputs) if region not in copied]
        given = zip(call.names, call.arrays, strict=True)
        shown = ", ".join(f"{name}={library.show(array)}" for name, array in given if not name.startswith("gradients"))
        reasons = {region.name: why for region, why in copied.items()}
        variant = Variant(shown, replay.graph, rebound, reasons, shape_of(replay.graph)[1], note)
        if len(self._entries) >= self._options.max_graphs:
            self._forget(min(self._entries.items(), key=lambda item: item[1].used)[0])
        hasty = replay.changes_nothing and not self._options.check
        self._entries[key] = _Entry(replay, variant, key[1], hasty, bool(capture.survivors), self.hits)
        del self._waiting[key]
        if len(self._entries) > 1 and any(entry.keeps_arrays for entry in self._entries.values()):
            self._warn_once(
                "survivors",
                f"{self._name} stores an array that it makes, as in an attribute. A graph does not repeat the "
                "assignment, so with several keys that array may not be the latest call's. Return it, or copy it "
                "into an array that lasts.",
                CaptureWarning,
            )
        return replay

    def _note_new_key(self, library: Library, call: Call) -> None:
        calls = self.hits + self.captures + self.eager_calls
        if calls > self._calls_at_new_key + 1 and len(self._entries) < self._options.max_graphs:
            self._new_keys.clear()
        self._calls_at_new_key = calls
        if "keys" in self._warned:
            return
        self._new_keys.append(described(self._function, library, call))
        if len(self._new_keys) >= _NEW_KEYS_IN_A_ROW:
            values = Counter(name for name, _ in {item for parts in self._new_keys for item in parts.items()})
            self._new_keys.clear()
            self._warn_once(
                "keys",
                f"{values.most_common(1)[0][0]} keeps changing between calls of {self._name}, and each value needs "
                "a graph of its own. Pad arrays to a few shapes, and pass a number that changes as an array.",
                PerformanceWarning,
            )

    def _fall_back(self, error: CaptureError, args: Any, kwargs: Any) -> Any:
        self._give_up(error)
        return self._eagerly(args, kwargs)

    def _give_up(self, error: CaptureError) -> None:
        if not self._options.fallback:
            raise error
        self._warn_once("fallback", f"{self._name} runs eagerly: {error}", PerformanceWarning)

    def _eagerly(self, args: Any, kwargs: Any) -> Any:
        self.eager_calls += 1
        return self._function(*args, **kwargs)

    def _warn_once(self, topic: str, message: str, category: type[Warning]) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message, category)


def _conflict(name: str) -> str:
    return f"{name} shares memory with an array that it reaches in another way, and one of them is written"


def _dropper(step: Graphed, key: Key) -> Callable[[], object]:
    alive = weakref.ref(step)
    return lambda: None if (found := alive()) is None else found._forget(key)


def _library_for(function: object, arguments: object, lanes: int) -> Library:
    """That of the first array; or with none, the one that is loaded."""
    values = [function, *(leaf for _, leaf in leaves(arguments, ""))]
    named = (kind.__module__.partition(".")[0] for value in values for kind in type(value).__mro__)
    loaded = [name for name in ("torch", "cupy") if name in sys.modules]
    if len(loaded) > 1 and not sys.modules["torch"].cuda.is_initialized():
        loaded.reverse()
    match next((name for name in (*named, *loaded) if name in loaded), None):
        case "torch":
            from hipgraphs.frameworks.pytorch.library import PyTorch

            return PyTorch(values, lanes > 1)
        case "cupy":
            from hipgraphs.frameworks.cupy import CuPy

            return CuPy()
    raise DeviceError("graphed runs functions of PyTorch or CuPy, and neither has been imported")
