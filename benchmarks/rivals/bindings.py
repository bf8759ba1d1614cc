"""The vendors' raw bindings, with one parameter struct that is built once and written in place."""

import ctypes

from benchmarks.chain import STEP, THREADS, Rival
from benchmarks.rivals.cpp import Owned


def checked(returned):
    status, *results = returned
    if status:
        raise RuntimeError(f"the driver said {status!r}")
    return results[0] if results else None


class Arguments:
    """The kernel's four values, and at `address` the list of pointers to them."""

    def __init__(self, y, x):
        self.y, self.x, self.a, self.b = ctypes.c_void_p(y), ctypes.c_void_p(x), ctypes.c_uint(1), ctypes.c_uint(0)
        self._pointers = (ctypes.c_void_p * 4)(*map(ctypes.addressof, (self.y, self.x, self.a, self.b)))
        self.address = ctypes.addressof(self._pointers)


class _Bindings(Rival):
    """A subclass sets `params` and the driver's `launch_graph` and `set_params`, then calls `start`."""

    def __init__(self, chain, nodes):
        super().__init__(chain, nodes)
        self.arguments = Arguments(self.y, self.inputs[0])
        self.function, self._stream = chain.device.backend.function(STEP), chain.device.stream()

    def start(self, stream):
        self.first, self.owned = self.instantiate(1)
        self.exe, self.handles, self.stream = self.owned.handle, self.first.nodes, stream

    def launch(self, times):
        launch, exe, stream = self.launch_graph, self.exe, self.stream
        for _ in range(times):
            if launch(exe, stream)[0]:
                raise RuntimeError("the launch failed")

    def set_one(self, values):
        self._set(self.arguments.b, values, [self.handles[self.nodes // 2]])

    def set_buffer(self, picks):
        self._set(self.arguments.x, map(self.inputs.__getitem__, picks), [self.handles[self.nodes // 2]])

    def set_all(self, values):
        self._set(self.arguments.a, values, self.handles)

    def _set(self, argument, values, nodes):
        set_params, exe, params, before = self.set_params, self.exe, self.params, argument.value
        for argument.value in values:
            for node in nodes:
                if set_params(exe, node, params)[0]:
                    raise RuntimeError("the setter failed")
        argument.value = before


class CudaBindings(_Bindings):
    name = "cuda-bindings"

    def __init__(self, chain, nodes):
        from cuda.bindings import driver

        super().__init__(chain, nodes)
        self.driver = driver
        self.launch_graph, self.set_params = driver.cuGraphLaunch, driver.cuGraphExecKernelNodeSetParams
        params = self.params = driver.CUDA_KERNEL_NODE_PARAMS()
        params.func, params.kernelParams = driver.CUfunction(self.function), self.arguments.address
        params.gridDimX = params.gridDimY = params.gridDimZ = params.blockDimY = params.blockDimZ = 1
        params.blockDimX = THREADS
        self.start(driver.CUstream(self._stream.handle))

    def build(self, a):
        owned = Owned(checked(self.driver.cuGraphCreate(0)), self.driver.cuGraphDestroy)
        add, graph, params, last = self.driver.cuGraphAddKernelNode, owned.handle, self.params, ()
        self.arguments.a.value, owned.nodes = a, []
        for _ in range(self.nodes):
            status, node = add(graph, last, len(last), params)
            if status:
                raise RuntimeError("adding a node failed")
            owned.nodes.append(node)
            last = (node,)
        return owned

    def instantiate(self, a):
        graph = self.build(a)
        return graph, Owned(checked(self.driver.cuGraphInstantiate(graph.handle, 0)), self.driver.cuGraphExecDestroy)

    def update(self, a):
        graph = self.build(a)
        checked(self.driver.cuGraphExecUpdate(self.exe, graph.handle))


class HipPython(_Bindings):
    name = "hip-python"

    def __init__(self, chain, nodes):
        from hip import hip

        super().__init__(chain, nodes)
        self.hip = hip
        self.launch_graph, self.set_params = hip.hipGraphLaunch, hip.hipGraphExecKernelNodeSetParams
        params = self.params = hip.hipKernelNodeParams()
        params.func, params.kernelParams = self.function, self.arguments.address
        params.gridDim.x = params.gridDim.y = params.gridDim.z = params.blockDim.y = params.blockDim.z = 1
        params.blockDim.x = THREADS
        self.start(hip.ihipStream_t.fromObj(self._stream.handle))

    def build(self, a):
        owned = Owned(checked(self.hip.hipGraphCreate(0)), self.hip.hipGraphDestroy)
        add, graph, params, last = self.hip.hipGraphAddKernelNode, owned.handle, self.params, (ctypes.c_void_p * 1)()
        self.arguments.a.value, owned.nodes, address = a, [], ctypes.addressof(last)
        for index in range(self.nodes):
            status, node = add(graph, address, index > 0, params)
            if status:
                raise RuntimeError("adding a node failed")
            owned.nodes.append(node)
            last[0] = int(node)
        return owned

    def instantiate(self, a):
        graph = self.build(a)
        exe = checked(self.hip.hipGraphInstantiateWithFlags(graph.handle, 0))
        return graph, Owned(exe, self.hip.hipGraphExecDestroy)

    def update(self, a):
        graph = self.build(a)
        checked(self.hip.hipGraphExecUpdate(self.exe, graph.handle, (ctypes.c_void_p * 1)()))
