"""Converting Python's numbers to a dtype, in the same way on NumPy 1 and 2."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator

import numpy as np

_filtering = threading.RLock()  # the warnings' filters belong to the whole process


@contextlib.contextmanager
def _as_numpy_2() -> Iterator[None]:
    with _filtering, warnings.catch_warnings():
        warnings.filterwarnings("error", "NumPy will stop allowing conversion of out-of-bound", DeprecationWarning)
        try:
            yield
        except DeprecationWarning:
            raise OverflowError("a Python integer is out of bounds for the dtype") from None


no_wrapping = _as_numpy_2 if np.__version__.startswith("1.") else contextlib.nullcontext
"""Within it, an int that does not fit its dtype is an OverflowError. NumPy 1 would wrap it round."""
