"""C++, compiled with nvcc and called through ctypes, once for each sample."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

from benchmarks.chain import STEP, Rival


def compile_library(folder):
    library, source = Path(folder, "rival.so"), Path(__file__).with_name("rival.cpp")
    flags = ["-O2", "-std=c++17", "-shared", "-Xcompiler", "-fPIC", "-cudart", "none"]
    subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
    return library


@functools.cache
def _library():
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)  # not linked, so that it compiles where there is no driver
    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(compile_library(folder))


@functools.cache
def function(name, count):
    """Every parameter and result is the size of a pointer."""
    return ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * count)((name, _library()))


def call(name, *arguments):
    return function(name, len(arguments))(*arguments)


class Owned:
    """Destroys its handle when dropped, as the libraries' objects do."""

    def __init__(self, handle, destroy):
        self.handle, self._destroy = handle, destroy

    def __del__(self):
        self._destroy(self.handle)


class Cpp(Rival):
    name = "C++"

    def __init__(self, chain, nodes):
        super().__init__(chain, nodes)
        self.stream = chain.device.stream()
        self.handle = call(
            "create", chain.device.backend.function(STEP), self.stream.handle, self.y, *self.inputs, nodes
        )
        self._owned, self._launch = Owned(self.handle, function("destroy", 1)), function("launch", 2)

    def launch(self, times):
        self._launch(self.handle, times)

    def set_one(self, values):
        call("set_one", self.handle, values.start, values.stop)

    def set_buffer(self, picks):
        call("set_buffer", self.handle, picks, len(picks))

    def set_all(self, values):
        call("set_all", self.handle, values.start, values.stop)

    def build(self, a):
        return Owned(call("build", self.handle, a), function("destroy_graph", 1))

    def instantiate(self, a):
        graph = self.build(a)
        return graph, Owned(call("instantiate", graph.handle), function("destroy_executable", 1))

    def update(self, a):
        self.update_from(self.build(a))

    def update_from(self, graph):
        call("update", self.handle, graph.handle)
