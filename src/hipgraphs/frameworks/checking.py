"""Comparing a graph's call with the function's own."""

from __future__ import annotations

from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from hipgraphs.errors import CaptureError
from hipgraphs.frameworks.capture import Call
from hipgraphs.frameworks.library import Library
from hipgraphs.frameworks.replay import Replay
from hipgraphs.frameworks.trees import leaves, result_leaves
from hipgraphs.frameworks.trial import Checkpoint, undone, written_by


def checked(library: Library, replay: Replay, call: Call, eager: Callable[[], Any]) -> Any:
    """The graph runs and is undone. Then the function runs, and its result and its effects are those that last."""
    names = written_by(replay, library, call)
    with undone(library, Checkpoint(library, list(names)), call):
        result = replay.run(list(call.arrays), library.stream())
        found = [
            (name, _snapshot(library, value) if isinstance(value, library.array_types) else value)
            for name, value in _leaves(result, library)
        ]
        state = Checkpoint(library, list(names))
    result = eager()
    for (name, a), (other, b) in zip_longest(found, _leaves(result, library), fillvalue=("the result", None)):
        if name != other or not _same(library, a, b):
            raise _differs(name)
    # Bytes have no type to round by, so these are compared only where the graph repeats itself exactly.
    now = Checkpoint(library, list(names)).copies if replay.exact else state.copies
    for name, a, b in zip(names.values(), state.copies, now, strict=True):
        if not library.same(a, b):
            raise _differs(name)
    return result


def _leaves(result: Any, library: Library) -> list[tuple[str, Any]]:
    return [*result_leaves(result, "result", library.array_types), *leaves(library.attached(), "gradients")]


def _snapshot(library: Library, array: Any) -> Any:
    """A result may be a view of what is about to be undone."""
    start, end = library.span(array)
    if start == end:
        return array
    return library.viewer(array)(Checkpoint(library, [(start, end)]).copies[0], library.address(array) - start)


def _same(library: Library, a: Any, b: Any) -> bool:
    if isinstance(a, library.array_types) and isinstance(b, library.array_types):
        return library.same(a, b, exactly=False)
    return type(a) is type(b) and (not isinstance(a, int | float | complex | str) or repr(a) == repr(b))


def _differs(name: str) -> CaptureError:
    return CaptureError(
        f"{name} differs between the graph and the function. The function probably depends on Python state that "
        "changed after its capture: pass that as an argument, keep it in an array, or call clear()."
    )
