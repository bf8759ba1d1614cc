"""Runs AMD's HIP runtime on two pretend GPUs, and lets tests watch and steer them. See ../../README.md."""

from hsa_standin.activation import activate, is_active
from hsa_standin.controls import (
    MemoryUsage,
    device_memory,
    failing_allocations,
    host_memory,
    kernels_skipped,
    paused,
    reversed_schedule,
    take_faults,
)
from hsa_standin.kernels import register_kernel
from hsa_standin.tracing import Copy, Fill, Launch, trace

__all__ = [
    "Copy",
    "Fill",
    "Launch",
    "MemoryUsage",
    "activate",
    "device_memory",
    "failing_allocations",
    "host_memory",
    "is_active",
    "kernels_skipped",
    "paused",
    "register_kernel",
    "reversed_schedule",
    "take_faults",
    "trace",
]
