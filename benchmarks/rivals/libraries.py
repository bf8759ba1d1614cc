"""cuda.core, CuPy and PyTorch. The last two make graphs only by capture, and cannot change or update one."""

import numpy as np

from benchmarks.chain import STEP, THREADS, Rival
from benchmarks.rivals.bindings import Arguments, checked


class CudaCore(Rival):
    """Pointers are plain addresses, which spares it keeping buffers alive, and the views of nodes are made once."""

    name = "cuda.core"

    def __init__(self, chain, nodes):
        from cuda.core import Device, LaunchConfig, ObjectCode
        from cuda.core.graph import GraphDefinition

        super().__init__(chain, nodes)
        device = Device(chain.device.ordinal)
        device.set_current()
        self.stream, self.new_graph = device.create_stream(), GraphDefinition
        self.kernel = ObjectCode.from_cubin(chain.device.backend.compile(STEP)[0]).get_kernel(STEP.name)
        self.config = LaunchConfig(grid=1, block=THREADS)
        self.first, self.handles = self.build(1)
        self.renew()

    def renew(self):
        """Its setter slows down with each call on one executable, which must not count against the next row."""
        self.exe = self.first.instantiate()
        self.views = [self.exe[node] for node in self.handles]

    def launch(self, times):
        launch, stream = self.exe.launch, self.stream
        for _ in range(times):
            launch(stream)

    def set_one(self, values):
        update, config, kernel, y, x, a = *self._middle(), self.inputs[0], np.uint32(1)
        for b in np.arange(values.start, values.stop, dtype="u4"):
            update(config=config, kernel=kernel, args=(y, x, a, b))

    def set_buffer(self, picks):
        update, config, kernel, y, inputs, a, b = *self._middle(), self.inputs, np.uint32(1), np.uint32(0)
        for pick in picks:
            update(config=config, kernel=kernel, args=(y, inputs[pick], a, b))

    def _middle(self):
        return self.views[self.nodes // 2].update, self.config, self.kernel, self.y

    def set_all(self, values):
        config, kernel = self.config, self.kernel
        for value in values:
            args = self.y, self.inputs[0], np.uint32(value), np.uint32(0)
            for view in self.views:
                view.update(config=config, kernel=kernel, args=args)

    def build(self, a):
        config, kernel, y, x, a, b = self.config, self.kernel, self.y, self.inputs[0], np.uint32(a), np.uint32(0)
        graph = last = self.new_graph()
        handles = []
        for _ in range(self.nodes):
            last = last.launch(config, kernel, y, x, a, b)
            handles.append(last)
        return graph, handles

    def instantiate(self, a):
        graph, handles = self.build(a)
        return graph, handles, graph.instantiate()

    def update(self, a):
        self.exe.update(self.build(a)[0])


class CuPy(Rival):
    name = "CuPy"

    def __init__(self, chain, nodes):
        import cupy

        super().__init__(chain, nodes)
        self.stream, self.kernel = cupy.cuda.Stream(non_blocking=True), cupy.RawKernel(STEP.source, STEP.name)
        self.kernel.compile()
        self.exe = self.instantiate(1)

    def launch(self, times):
        launch, stream = self.exe.launch, self.stream
        for _ in range(times):
            launch(stream)

    def instantiate(self, a):
        kernel, args = self.kernel, (np.uint64(self.y), np.uint64(self.inputs[0]), np.uint32(a), np.uint32(0))
        with self.stream:
            self.stream.begin_capture()
            for _ in range(self.nodes):
                kernel((1,), (THREADS,), args)
            return self.stream.end_capture()


class PyTorch(Rival):
    """It has no public call that launches this kernel, so cuda-bindings does that while PyTorch captures."""

    name = "PyTorch"

    def __init__(self, chain, nodes):
        import torch
        from cuda.bindings import driver

        super().__init__(chain, nodes)
        function, arguments = chain.device.backend.function(STEP), Arguments(self.y, self.inputs[0])
        self.exe, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.graph(self.exe, stream=self.stream):
            shape = 1, 1, 1, THREADS, 1, 1, 0
            for _ in range(nodes):
                checked(driver.cuLaunchKernel(function, *shape, self.stream.cuda_stream, arguments.address, 0))
        torch.cuda.set_stream(self.stream)

    def launch(self, times):
        replay = self.exe.replay
        for _ in range(times):
            replay()
