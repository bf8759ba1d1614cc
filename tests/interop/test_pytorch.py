"""PyTorch's tensors, streams and graphs. The tests of host tensors need no GPU."""

import gc
import itertools

import numpy as np
import pytest

import hipgraphs as hg
from tests.interop.driver_calls import driver_verdict, predicted
from tests.runtime.kernels import axpy, run

on_gpu = pytest.mark.cuda


@pytest.fixture(scope="session")
def graphs(torch):
    pytest.importorskip("torchvision")
    from tests.interop import torch_graphs

    return torch_graphs


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=on_gpu)])
def both(request):
    return hg.device(request.param)


def test_tensors_are_shared_both_ways(torch, both):
    weights = torch.nn.Parameter(torch.arange(12.0, device=both.kind).reshape(3, 4))
    wrapped = both.wrap(weights.T[1:])
    assert (wrapped.address, wrapped.strides) == (weights.data_ptr() + 4, (4, 16))
    assert wrapped.numpy().tolist() == weights.T[1:].tolist()
    own = both.array(np.arange(6, dtype="i8").reshape(2, 3))
    tensor, address = torch.from_dlpack(own[:, 1:]), own.address
    own.close()
    del own
    gc.collect()
    assert (tensor.data_ptr(), tensor.device.type, tensor.tolist()) == (address + 8, both.kind, [[1, 2], [4, 5]])
    assert both.wrap(torch.empty(0, 3, device=both.kind)).numpy().shape == (0, 3)
    assert both.wrap(torch.tensor(True, device=both.kind)).numpy().item() is True


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_tensors_of_dtypes_that_numpy_lacks(torch, both, name):
    source = torch.tensor([1.0, 1.5, -2.0], device=both.kind).to(getattr(torch, name))
    target, g = torch.empty_like(source), hg.Graph()
    g.memcpy(target, source)
    g.memset(both.wrap(target)[:1], 0)
    run(g, both)
    back = torch.from_dlpack(both.wrap(target))
    assert (back.dtype, back.float().tolist()) == (source.dtype, [0, 1.5, -2])


def test_tensors_whose_memory_is_not_their_values_are_refused(torch):
    for tensor in (torch.ones(2, dtype=torch.complex64).conj(), torch.eye(2).to_sparse(), torch.ones(2, device="meta")):
        with pytest.raises(hg.ArgumentError, match="cannot be used in place"):
            hg.device("cpu").wrap(tensor)


@on_gpu
def test_a_tensor_through_a_built_graph_gives_pytorchs_result(torch, cuda):
    x, other = torch.randn(2, 1000, device="cuda", requires_grad=True)
    y, out, g = torch.empty(1000, device="cuda"), torch.empty(1000, pin_memory=True), hg.Graph()
    g.memset(y, 1.0)
    g.kernel(axpy, y, hg.Param("x", x), 2.0, 1000, grid=4, block=256)
    assert g.memcpy(out, y).op.dst.space == "pinned"
    with g.instantiate() as exe:
        exe.launch()
        torch.testing.assert_close(y, 1 + 2 * x)  # on PyTorch's default stream, with no wait
        exe.launch(x=other)
        cuda.synchronize()
        torch.testing.assert_close(out, 1 + 2 * other.cpu())
    assert torch.as_tensor(cuda.wrap(y), device="cuda").data_ptr() == y.data_ptr()
    assert torch.from_dlpack(cuda.empty(4, space="pinned")).is_pinned()
    assert torch.from_dlpack(cuda.empty(4, space="managed")).is_cuda


@on_gpu
def test_a_graph_keeps_a_tensors_memory(torch):
    gc.collect()
    before, g = torch.cuda.memory_allocated(), hg.Graph()
    g.memset(torch.empty(1024, device="cuda")[512:], 0)
    assert torch.cuda.memory_allocated() == before + 4096
    g.close()
    assert torch.cuda.memory_allocated() == before


@on_gpu
def test_a_launch_is_ordered_on_pytorchs_stream(torch):
    x, y, g = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda"), hg.Graph()
    g.kernel(axpy, y, x, 1.0, 4, grid=1, block=4)
    with g.instantiate() as exe:
        for stream in (torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream()):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                for _ in range(2):
                    torch.cuda._sleep(10_000_000)
                    x.fill_(1)
                    exe.launch(stream=torch.cuda.current_stream())
                    x.fill_(0)
    torch.cuda.synchronize()
    assert y.tolist() == [6] * 4


@on_gpu
@pytest.mark.parametrize("name", ["resnet18", "transformer", "training", "forks"])
def test_pairs_get_the_drivers_verdict(graphs, cuda, name):
    handles = {key: graph.raw_cuda_graph() for key, graph in graphs.family(name).items()}
    imported = {key: hg.import_graph(handle, cuda) for key, handle in handles.items()}
    pairs = list(itertools.product(handles, repeat=2))
    assert {(old, new): predicted(hg.check_update(imported[old], imported[new], "cuda")) for old, new in pairs} == {
        (old, new): driver_verdict(cuda, handles[old], handles[new]) for old, new in pairs
    }


@on_gpu
def test_an_imported_resnet_gives_pytorchs_result_after_an_update(torch, graphs):
    first, second = (graphs.family("resnet18")[key] for key in ("b8", "b8-again"))
    with hg.import_graph(first).instantiate() as exe, torch.no_grad():
        exe.launch()
        torch.testing.assert_close(first.output, graphs.resnet18()(first.x))
        exe.update(second)
        exe.launch()
        torch.testing.assert_close(second.output, graphs.resnet18()(second.x))


@on_gpu
@pytest.mark.parametrize(("name", "key"), [("resnet18", "b16"), ("resnet18", "b32"), ("transformer", "b32-s512")])
def test_an_import_runs_as_a_child(torch, graphs, name, key):
    source, parent = graphs.family(name)[key], hg.Graph()
    source.replay()
    expected, out = source.output.clone(), torch.empty_like(source.output)
    parent.memset(source.output, 0)
    parent.child(source)
    parent.memcpy(out, source.output)
    with parent.instantiate() as exe:
        exe.launch()
        torch.testing.assert_close(out, expected)


@on_gpu
def test_a_captured_model_with_one_changed_argument_gives_pytorchs_result(torch, graphs):
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.LayerNorm(128), torch.nn.Linear(128, 8)).cuda()
    x, norm = torch.randn(32, 64, device="cuda"), model[1]
    source = graphs.inference(model, x)
    graph, out = hg.import_graph(source), source.output
    del source
    gc.collect()
    torch.cuda.empty_cache()
    (node,) = (node for node in graph.nodes if "layer_norm" in repr(node))
    eps, gain = (
        node.op.operands.index(v) for v in (np.float32(norm.eps), norm.weight.data_ptr().to_bytes(8, "little"))
    )
    with graph.instantiate() as exe, torch.no_grad():
        norm.eps = 0.5
        exe.change(node, args={eps: 0.5})
        exe.launch()
        torch.testing.assert_close(out, model(x))
        norm.weight = torch.nn.Parameter(torch.rand(128, device="cuda"))
        exe.change(node, args={gain: norm.weight})
        exe.launch()
        torch.testing.assert_close(out, model(x))


@on_gpu
def test_a_graph_that_pytorch_did_not_keep_is_refused(torch):
    x, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
    for unusable in (graph, torch.cuda.CUDAGraph(keep_graph=True)):
        with pytest.raises(hg.GraphError, match="keep_graph=True"):
            hg.check_update(unusable, unusable)


@on_gpu
def test_pytorchs_capture_survives_finalizers_wrapping_and_export(torch, cuda):
    x, doomed, own = torch.zeros(4, device="cuda"), [cuda.empty(1 << 20)], cuda.array(np.ones(4, "f4"))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        x.add_(1)
        doomed.clear()
        cuda.wrap(x)
        x.add_(torch.from_dlpack(own))
    graph.replay()
    assert x.tolist() == [2] * 4


@on_gpu
def test_cublas_cudnn_and_nccl_calls_are_captured(torch, cuda):
    from torch.cuda import nccl

    a, product, reduced = torch.randn(3, 64, 64, device="cuda")
    weights, side = torch.randn(8, 1, 3, 3, device="cuda"), torch.cuda.Stream()

    def step():
        torch.mm(a, a, out=product)
        nccl.all_reduce([product], [reduced])
        return torch.nn.functional.conv2d(reduced.view(4, 1, 32, 32), weights)

    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        step()
        with cuda.capture(side) as capture:
            out = step()
        with capture.graph.instantiate(cuda) as exe:
            a.normal_()
            exe.launch(stream=side)
            torch.testing.assert_close(reduced, a @ a)
            torch.testing.assert_close(out.clone(), step())
    assert len(capture.graph) >= 3
