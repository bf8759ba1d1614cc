"""A file for each kind of node."""

from hipgraphs.graph.nodes.child import Child
from hipgraphs.graph.nodes.conditional import Conditional, SetCondition
from hipgraphs.graph.nodes.empty import Empty
from hipgraphs.graph.nodes.event import Event, EventRecord, EventWait
from hipgraphs.graph.nodes.host import HostCall, NativeCall
from hipgraphs.graph.nodes.kernel import KernelLaunch
from hipgraphs.graph.nodes.memcpy import Memcpy
from hipgraphs.graph.nodes.memset import Memset
from hipgraphs.graph.nodes.opaque import Opaque
from hipgraphs.graph.nodes.scratch import Alloc, Free

__all__ = [
    "Alloc",
    "Child",
    "Conditional",
    "Empty",
    "Event",
    "EventRecord",
    "EventWait",
    "Free",
    "HostCall",
    "KernelLaunch",
    "Memcpy",
    "Memset",
    "NativeCall",
    "Opaque",
    "SetCondition",
]
