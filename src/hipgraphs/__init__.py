"""Build, check and launch GPU graphs on AMD and NVIDIA."""

from hipgraphs.errors import (
    ArgumentError,
    CallbackError,
    CompileError,
    DeviceError,
    DriverWarning,
    Error,
    FormatError,
    GraphError,
    OutOfMemoryError,
    UpdateError,
)
from hipgraphs.model.buffer import Buffer, placeholder
from hipgraphs.model.graph import Graph
from hipgraphs.model.kernel import Kernel
from hipgraphs.model.op import Event
from hipgraphs.model.params import Param
from hipgraphs.model.snapshot import Node
from hipgraphs.passes.races import find_races
from hipgraphs.update.align import align
from hipgraphs.update.check import check_change, check_update
from hipgraphs.update.diff import check_all, diff
from hipgraphs.update.result import UpdateResult
from hipgraphs.update.verdict import Verdict

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Buffer",
    "CallbackError",
    "CompileError",
    "DeviceError",
    "DriverWarning",
    "Error",
    "Event",
    "FormatError",
    "Graph",
    "GraphError",
    "Kernel",
    "Node",
    "OutOfMemoryError",
    "Param",
    "UpdateError",
    "UpdateResult",
    "Verdict",
    "align",
    "check_all",
    "check_change",
    "check_update",
    "diff",
    "find_races",
    "placeholder",
]
