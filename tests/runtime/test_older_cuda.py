"""No older driver is at hand, so the real one is made to give an older version, and to refuse later interfaces."""

import pytest

from tests.runtime.scripts import run_script

AS_12_4 = """
import pytest
from cuda.bindings import driver

find = driver.cuGetProcAddress
driver.cuDriverGetVersion = lambda: (driver.CUresult.CUDA_SUCCESS, 12040)
driver.cuGetProcAddress = lambda name, version, flags: find(name, version if version <= 12040 else 99990, flags)
with pytest.warns(hg.DriverWarning, match="cuda-12.4"):
    dev = hg.device("cuda")
"""
PROGRAM = """
from hipgraphs.backends.compilers import nvrtc

source = hg.Kernel('extern "C" __global__ void add(int* y, int by) { *y += by; }', "add")
add = hg.Kernel.from_binary(*nvrtc.compile_for_cuda(source, dev.backend.arch), source.signature)
y = dev.zeros(1, "i4")

def graph(start):
    g = hg.Graph()
    g.memset(y, start)
    g.kernel(add, y, 2, grid=1, block=1)
    return g

exe = graph(1).instantiate(dev)
exe.update(graph(5))
exe.launch()
assert y.numpy()[0] == 7

backend = dev.backend
events = [backend.create_event(True) for _ in range(2)]
for event in events:
    backend.record(event, dev.default_stream)
backend.event_synchronize(events[1])
assert 0 <= backend.milliseconds_between(*events) < 60_000

if not nvrtc.version().startswith("12."):
    with pytest.raises(hg.DeviceError, match="for CUDA 12, and cannot load .* `cuda12` extra"):
        backend.compile(source)

g = hg.Graph()
g.switch(y, [graph(0)])
with pytest.raises(hg.DeviceError, match="needs NVIDIA driver 570"):
    g.instantiate(dev)
"""


@pytest.mark.cuda
def test_driver_550_is_refused_only_what_it_lacks():
    done = run_script(None, AS_12_4 + PROGRAM)
    assert done.returncode == 0, done.stderr
