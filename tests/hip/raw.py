"""AMD's runtime with nothing in between, behind the part of an executable's interface that these tests use."""

import os
import subprocess
import sys
from pathlib import Path

import hsa_standin
import pytest

import hipgraphs as hg
from hipgraphs.testing.raw import RawProgram
from hipgraphs.testing.worker import POISON_FREED_MEMORY

EVERY_VERSION = ("6.3", "6.4", "7.2")


class Raw:
    """Node for node, with no work-arounds and no checks."""

    def __init__(self, graph):
        self.device, self.graph = hg.device("hip"), graph.snapshot()
        self.program = RawProgram(self.device, self.graph)
        self.close = self.program.close

    def launch(self, stream=None):
        self.program.launch(getattr(stream, "handle", stream) or self.device.default_stream)

    def update(self, new):
        return self.program.try_update(new.snapshot()).code

    def change(self, name, **changes):
        path = self.graph.find(name)
        return self.program.try_change(path, self.graph.changed_op(path, changes))

    def disable(self, name):
        self.program.set_disabled(frozenset([self.graph.find(name)]))


def guarded(graph):
    return graph.instantiate(hg.device("hip"))


def version():
    return "{}.{}".format(*hg.device("hip").backend.version)


def needs_version(versions):
    if version() not in versions:
        pytest.skip(f"the fault is in HIP {' and '.join(versions)}; set HSA_STANDIN_RUNTIME to see it")


def launch_newest_first(exe, times=1):
    """A missing edge then shows as a wrong order."""
    with hsa_standin.reversed_schedule():
        for _ in range(times):
            exe.launch()
        exe.device.backend.synchronize(None)
    hg.device("hip:1").synchronize()


def status_in_a_child(function, instantiate=Raw):
    """The exit status of a process that calls the function: 0 if that was true, 3 if not, negative for a signal."""
    module = f"tests.hip.{Path(function.__code__.co_filename).stem}"
    script = (
        f"import os, resource, {module} as m, tests.hip.raw as raw; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
        f"os._exit(0 if m.{function.__name__}(raw.{instantiate.__name__}) else 3)"
    )
    environment = os.environ | POISON_FREED_MEMORY | {"GPU_MAX_HW_QUEUES": "4"}  # the default
    return subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], timeout=120, env=environment
    ).returncode
