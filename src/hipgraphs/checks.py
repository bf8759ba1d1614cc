"""Checks on what users pass, which every layer shares."""

from __future__ import annotations

import contextlib
import operator
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

from hipgraphs.errors import ArgumentError, GraphError


def as_int(what: str, value: Any, lowest: int, highest: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{what} must be an integer, not {value!r}") from None
    if not lowest <= number <= highest:
        raise GraphError(f"{what} is {number:,}; it must be from {lowest:,} to {highest:,}")
    return number


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except GraphError as error:
        raise type(error)(f"{culprit}: {error}") from None


def warn(message: str, category: type[Warning]) -> None:
    """A warning that points at the user's line, however deep in the package it is found."""
    frame, level, package = sys._getframe(), 1, os.path.dirname(__file__) + os.sep
    while frame.f_back and frame.f_code.co_filename.startswith((package, contextlib.__file__)):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class Unique:
    """A copy would give the same handle back to the driver twice."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            f"{type(self).__name__} objects cannot be copied or pickled; share this one, or make another"
        )
