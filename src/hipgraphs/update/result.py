"""The drivers' answers to an update."""

from enum import IntEnum


class UpdateResult(IntEnum):
    """A driver's answer to an update. CUDA and HIP use the same numbers."""

    SUCCESS = 0
    ERROR = 1
    TOPOLOGY_CHANGED = 2
    NODE_TYPE_CHANGED = 3
    FUNCTION_CHANGED = 4
    PARAMETERS_CHANGED = 5
    NOT_SUPPORTED = 6
    UNSUPPORTED_FUNCTION_CHANGE = 7
    ATTRIBUTES_CHANGED = 8
