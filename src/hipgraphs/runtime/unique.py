"""Objects that stand for one thing in a driver."""

from typing import NoReturn

from hipgraphs.errors import ArgumentError


class Unique:
    """A copy would give the same handle back to the driver twice."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            f"{type(self).__name__} objects cannot be copied or pickled; share this one, or make another"
        )
