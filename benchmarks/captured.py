"""What it costs to import, instantiate and change one decoding step of a Llama that PyTorch captured."""

import itertools

import numpy as np
import torch

import hipgraphs as hg
from benchmarks.measure import interleave, timed
from benchmarks.models import capture, llama
from benchmarks.report import OURS, Row
from benchmarks.rivals.cpp import Cpp, Owned, call, function

_SETS = 200


def captured_rows(device, effort):
    with torch.no_grad(), device.backend.current():
        step, new_inputs = llama(2048, 16, 8)
        inputs = [new_inputs() for _ in range(2)]
        graphs, outputs = zip(*(capture(step, given) for given in inputs), strict=True)
        handles, rounds = [graph.raw_cuda_graph() for graph in graphs], max(2, int(31 * effort))
        imported, nodes, kept = [hg.import_graph(graphs[0])], call("read_graph", handles[0]), []

        def row(work, ours, theirs, most=None, count=1):
            timings = interleave({OURS: ours, Cpp.name: theirs}, rounds=rounds)
            made = Row(work, nodes, {name: type(t)([s / count for s in t.samples]) for name, t in timings.items()})
            made.hold_to(Cpp.name, most)
            return made

        def check(exe, number, ids):
            outputs[number].zero_()
            exe.launch()
            torch.testing.assert_close(outputs[number], step(ids))

        def on_a_new_import(work, turns):
            """Nothing that was worked out for one sample serves the next."""
            sample = timed(lambda: kept.append(work(imported[0])), settle=kept.clear)
            return lambda: imported.__setitem__(0, hg.import_graph(graphs[next(turns)])) or sample()

        def driver_executable(handle=handles[0]):
            return Owned(call("instantiate", handle), function("destroy_executable", 1))

        ours = timed(lambda: kept.append(hg.import_graph(graphs[0])), settle=kept.clear)
        yield row("import a capture", ours, timed(lambda: call("read_graph", handles[0])), 3)

        ours = on_a_new_import(lambda graph: graph.instantiate(device), itertools.repeat(0))
        yield row("instantiate it", ours, timed(lambda: kept.append(driver_executable()), settle=kept.clear), 1.3)
        # The driver is quicker on a graph that it has instantiated before, which a new import never is.
        first = on_a_new_import(lambda g: driver_executable(g.snapshot().imported.graph.handle), itertools.repeat(0))
        yield row("the same, with a new graph for C++ too", ours, first)

        exe, theirs, turns = imported[0].instantiate(device), driver_executable(), itertools.cycle([1, 0])
        ours = on_a_new_import(exe.become, itertools.cycle([1, 0]))
        yield row(
            "become another", ours, timed(lambda: call("update_executable", theirs.handle, handles[next(turns)])), 2
        )
        exe.become(graphs[1])
        check(exe, 1, *inputs[1])

        # The first norm's epsilon, which lies inside a struct.
        graph, epsilon = hg.import_graph(graphs[0]), np.float32(1e-6).tobytes()
        node, position, struct = next(
            (node, position, value)
            for node in graph.nodes
            for position, value in enumerate(node.op.operands)
            if isinstance(value, bytes) and epsilon in value
        )
        place = position, struct.index(epsilon)
        graph.change(node, args={(*place, "f4"): hg.Param("epsilon", 1e-6)})
        exe, theirs = graph.parameterize(ids=inputs[0][0]).instantiate(device), driver_executable()
        floor = timed(lambda: call("set_captured", theirs.handle, handles[0], node.index, *place, _SETS))
        tensors = [new_inputs()[0] for _ in range(_SETS)]

        def set_numbers(set_=exe.set, values=(2e-6, 1e-6) * (_SETS // 2)):
            for value in values:
                set_(epsilon=value)

        def set_arrays(arrays, set_=exe.set):
            for array in arrays:
                set_(ids=array)

        yield row("new number inside a struct", timed(set_numbers), floor, count=_SETS)
        for work, arrays in (
            ("new buffer for the input", list(map(device.wrap, tensors))),
            ("new tensor for it", tensors),
        ):
            yield row(work, timed(lambda arrays=arrays: set_arrays(arrays)), floor, count=_SETS)
        check(exe, 0, tensors[-1])
