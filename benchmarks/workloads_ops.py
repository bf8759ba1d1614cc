"""Elementwise nodes and packing against PyTorch, CuPy and plain copies, by the GPU's clock.

Every contender is recorded as a graph of the same number of repeats, so that none pays for Python.
"""

import functools

import cupy
import torch

import hipgraphs as hg
from benchmarks.measure import interleave, table
from benchmarks.report import OURS
from benchmarks.workloads_cases import EXPRESSIONS, SHAPES, TENSOR_SETS, operand_shapes

REPEATS = 10
SMALL_TENSORS = [(256,)] * 256
PYTORCH = {
    "a + b": lambda out, a, b: torch.add(a, b, out=out),
    "maximum(a + b, 0)": lambda out, a, b: torch.add(a, b, out=out).relu_(),
    "a * b + c": lambda out, a, b, c: torch.addcmul(c, a, b, out=out),
    "a * b + c * d": lambda out, a, b, c, d: torch.mul(a, b, out=out).addcmul_(c, d),
}


class Bench:
    """Turns each library's work into a sampler, all on one stream."""

    def __init__(self, device):
        self.device = device
        self.stream = cupy.cuda.Stream()
        self.torch_stream = torch.cuda.ExternalStream(self.stream.ptr)

    def sampler(self, launch, repeats=REPEATS, launches=1):
        def sample():
            with self.stream, torch.cuda.stream(self.torch_stream):
                launch()  # the GPU is busy by the time that the clock starts
                start = self.stream.record()
                for _ in range(launches):
                    launch()
                end = self.stream.record()
            end.synchronize()
            return 1000 * cupy.cuda.get_elapsed_time(start, end) / (launches * repeats)

        return sample

    def ours(self, add_to, repeats=REPEATS, launches=1):
        graph = hg.Graph()
        for _ in range(repeats):
            add_to(graph)
        exe = graph.instantiate(self.device)
        return self.sampler(functools.partial(exe.launch, stream=self.stream.ptr), repeats, launches)

    def pytorch(self, work):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self.torch_stream):
            work()
            graph.capture_begin(capture_error_mode="relaxed")
            for _ in range(REPEATS):
                work()
            graph.capture_end()
        return self.sampler(graph.replay)

    def cupy(self, work):
        with self.stream:
            work()
            self.stream.begin_capture()
            for _ in range(REPEATS):
                work()
            return self.sampler(self.stream.end_capture().launch)

    def copies(self, nbytes):
        """Two ways for the driver to move `nbytes` in all, half read and half written."""
        source = torch.randn(nbytes // 8, device="cuda")
        target = torch.empty_like(source)
        return {
            "copy node": self.ours(lambda graph: graph.memcpy(target, source)),
            "copy call": self.sampler(lambda: target.copy_(source), repeats=1, launches=REPEATS),
        }


def best_copy(timings):
    return min(timings["copy node"].median, timings["copy call"].median)


@functools.cache
def cupy_kernel(expression):
    names = sorted("".join(EXPRESSIONS[expression]))
    code = expression.replace("maximum", "fmaxf")
    return cupy.ElementwiseKernel(", ".join(f"float32 {name}" for name in names), "float32 out", f"out = {code}")


def elementwise_row(bench, expression, first, second, peak):
    shapes = sorted(operand_shapes(expression, first, second).items())
    operands = {name: torch.randn(shape, device="cuda") for name, shape in shapes}
    out = torch.empty(first, device="cuda")
    arrays = [cupy.from_dlpack(tensor) for tensor in (*operands.values(), out)]
    nbytes = sum(array.nbytes for array in arrays)
    samplers = {
        OURS: bench.ours(lambda graph: hg.ops.elementwise(graph, out, expression, **operands)),
        "PyTorch": bench.pytorch(lambda: PYTORCH[expression](out, **operands)),
        "CuPy": bench.cupy(lambda: cupy_kernel(expression)(*arrays)),
    }
    timings = interleave(samplers | bench.copies(nbytes), rounds=5, warm_up=1)
    ours, pytorch, cupy_ = (timings[name].median for name in samplers)
    misses = {"bandwidth": nbytes / ours < 0.9 * peak, "PyTorch": ours > pytorch, "CuPy": ours > cupy_}
    return [
        f"{first} with {'the same' if second == first else second}",
        f"`{expression}`",
        f"{nbytes / 1e6:,.0f}",
        timings[OURS],
        f"{nbytes / ours / peak:.1%}",
        f"{best_copy(timings) / ours:.1%}",
        f"{pytorch / ours:.3f}x",
        f"{cupy_ / ours:.2f}x",
        ", ".join(f"**{name}**" for name, missed in misses.items() if missed),
    ]


def other_rows(bench, peak):
    """`a + b` in types and layouts that have no target."""
    square, images = torch.randn(8192, 8192, device="cuda"), torch.randn(256, 128, 56, 56, device="cuda").half()
    cases = {
        "float16 (256, 128, 56, 56) with the same": (images, images.clone()),
        "float16 (256, 128, 56, 56) with (1, 128, 1, 1)": (images, images[:1, :, :1, :1].clone()),
        "uint8 (16384, 16384) with the same": tuple(square.new_ones((2, 16384, 16384), dtype=torch.uint8)),
        "float32 (8192, 8191) with a slice `[:, 1:]`": (square[:, 1:].contiguous(), square[:, 1:]),
        "float32 (8192, 8192) with a transpose": (square.clone(), square.T),
    }

    def row(name, a, b):
        out = torch.empty_like(a)
        samplers = {
            OURS: bench.ours(lambda graph: hg.ops.elementwise(graph, out, "a + b", a=a, b=b)),
            "PyTorch": bench.pytorch(lambda: torch.add(a, b, out=out)),
        }
        ours, pytorch = interleave(samplers, rounds=5, warm_up=1).values()
        share = (out.nbytes + a.nbytes + b.nbytes) / ours.median / peak
        return name, ours, f"{share:.1%}", f"{pytorch.median / ours.median:.2f}x"

    return [row(name, *operands) for name, operands in cases.items()]


def elementwise_report(device):
    bench = Bench(device)
    peak = 2**32 / best_copy(interleave(bench.copies(2**32), rounds=5, warm_up=1))
    rows = [elementwise_row(bench, expression, *shapes, peak) for shapes in SHAPES for expression in EXPRESSIONS]
    header = ["shapes", "expression", "MB", OURS, "of peak", "of a like copy", "PyTorch takes", "CuPy takes", "misses"]
    others = table(["`a + b`", OURS, "of peak", "PyTorch takes"], other_rows(bench, peak))
    return f"Peak: a copy of 2 GiB reads and writes {peak / 1000:,.0f} GB/s.\n\n{table(header, rows)}\n\n{others}"


def packing(tensors, alignment):
    """A buffer for the tensors, and what adds a node that packs them there."""
    packed = tensors[0].new_empty(int(hg.ops.pack_offsets(tensors, alignment=alignment)[-1, 1]))
    return packed, lambda graph: hg.ops.pack(graph, packed, tensors, alignment=alignment)


def concatenation_row(bench, name, shapes, dtype):
    tensors = [torch.randint(1000, shape, device="cuda").to(getattr(torch, dtype)) for shape in shapes]
    flat = [tensor.view(-1) for tensor in tensors]
    packed, without_gaps = packing(tensors, 1)
    samplers = {
        OURS: bench.ours(without_gaps),
        "aligned to 256": bench.ours(packing(tensors, 256)[1]),
        "torch.cat": bench.pytorch(lambda: torch.cat(flat, out=packed)),
    }
    ours, aligned, cat = interleave(samplers).values()
    return f"{name}, {dtype}", ours, aligned, cat, f"{cat.median / ours.median:.2f}x"


def copy_node_rows(bench):
    tensors = [torch.randn(shape, device="cuda") for shape in SMALL_TENSORS]
    packed, add_pack = packing(tensors, 1)

    def add_copies(graph, lanes):
        ends = [[] for _ in range(lanes)]
        for number, (slot, tensor) in enumerate(zip(packed.split(256), tensors, strict=True)):
            ends[number % lanes] = [graph.memcpy(slot, tensor, after=ends[number % lanes])]

    chains = {"independent": len(tensors), "in one chain": 1} | {f"in {n} chains": n for n in (4, 8, 16, 32)}
    graphs = {"`pack`": add_pack}
    graphs |= {f"copy nodes, {name}": functools.partial(add_copies, lanes=n) for name, n in chains.items()}
    timings = interleave({name: bench.ours(add_to, repeats=1, launches=20) for name, add_to in graphs.items()})
    return [(name, timing, f"{timing.median / timings['`pack`'].median:.1f}x") for name, timing in timings.items()]


def packing_report(device):
    bench = Bench(device)
    rows = [concatenation_row(bench, "the largest set", TENSOR_SETS[-1], t) for t in ("int16", "int32", "float32")]
    rows.append(concatenation_row(bench, "256 of 1 KiB", SMALL_TENSORS, "float32"))
    concatenation = table(["tensors", "`pack`", "aligned to 256 bytes", "`torch.cat`", "`torch.cat` takes"], rows)
    return f"{concatenation}\n\n{table(['256 tensors of 1 KiB', 'a launch', 'ratio'], copy_node_rows(bench))}"
