"""Real models, captured by PyTorch; and what PyTorch's and CuPy's allocators have freed."""

import warnings

import numpy as np
import pytest

import hipgraphs as hg

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error::hipgraphs.CaptureWarning")]


@pytest.fixture
def models(torch):
    for library in ("timm", "transformers"):
        pytest.importorskip(library)
    from benchmarks import models

    with torch.no_grad():
        yield models


@pytest.mark.parametrize("number", range(12))
def test_twenty_new_inputs_give_pytorchs_result(torch, models, number):
    # Stale bytes in the padding of some of these models' structs point to what their warm-up freed.
    warnings.filterwarnings("ignore", ".*That may be padding", hg.CaptureWarning)
    # And an input may end just where the allocator has put another tensor.
    warnings.filterwarnings("ignore", ".*may be the end of .*A second capture can tell", hg.CaptureWarning)
    assert torch.cuda.current_stream() == torch.cuda.default_stream(), "launches are ordered only with that"
    function, new_inputs = list(models.MODELS.values())[number]()
    inputs, twins = new_inputs(), new_inputs()
    (source, output), (second, _) = models.capture(function, inputs), models.capture(function, twins)
    names, imported = "abc"[: len(inputs)], hg.import_graph(source)
    plain = imported.parameterize(**dict(zip(names, inputs, strict=True)))
    proven = imported.parameterize(second, **dict(zip(names, zip(inputs, twins, strict=True), strict=True)))

    def check(launch, times):
        old = inputs
        for _ in range(times):
            new = new_inputs()
            for tensor in (*old, output):
                tensor.fill_(float("nan") if tensor.is_floating_point() else 0)
            launch(**dict(zip(names, new, strict=True)))
            expected, old = function(*new), new
            assert not expected.isnan().any()
            torch.testing.assert_close(output, expected, rtol=0, atol=0)

    check(plain.instantiate().launch, 20)
    check(proven.instantiate().launch, 3)
    # Those ran the driver's own graph. This one is built again, node by node.
    check(lambda **new: imported.bind(zip(inputs, new.values(), strict=True)).instantiate().launch(), 1)


def test_a_clone_has_its_nodes_in_the_order_of_the_original(torch, cuda):
    from tests.interop import torch_graphs
    from tests.interop.driver_calls import create, nodes_of

    for source in torch_graphs.family("forks").values():
        if imported := hg.import_graph(source).snapshot().imported:
            nodes = nodes_of(cuda, source.raw_cuda_graph())
            assert imported.nodes == [
                create(cuda, "GraphNodeFindInClone", node, imported.graph.handle) for node in nodes
            ]


def test_a_tensor_that_went_back_to_pytorch_counts_as_freed(torch, models):
    def captured(function):
        x, keep = torch.ones(1024, device="cuda"), torch.ones(1024, device="cuda")
        graph, output = models.capture(function, [x])
        return hg.import_graph(graph), x, (keep, output)

    graph, x, _kept = captured(torch.clone)
    assert [block.state for block in hg.audit(graph)] == ["live", "owned"]
    address = x.data_ptr()
    del x
    with pytest.raises(hg.GraphError, match=rf"memcpy \(#0\), src: the memory at {address:#x} was freed"):
        graph.instantiate()
    graph, x, _kept = captured(torch.sin)
    del x
    with pytest.warns(hg.CaptureWarning, match="looks like a pointer to freed memory"):
        graph.instantiate()


def test_an_array_that_went_back_to_cupy_counts_as_freed(cupy, cuda):
    x, y, stream = cupy.ones(1024), cupy.ones(1024), cupy.cuda.Stream(non_blocking=True)
    with stream, cuda.capture(stream) as capture:
        y.data.copy_from_device_async(x.data, x.nbytes, stream)
    assert {block.state for block in hg.audit(capture)} == {"live"}
    del x
    with pytest.raises(hg.GraphError, match=r"memcpy \(#0\), src: .* was freed"):
        capture.graph.instantiate()


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_captures_temporaries_are_not_given_to_later_arrays(request, library, cuda):
    xp = request.getfixturevalue(library)
    stream, place = (
        (xp.cuda.Stream(non_blocking=True), {}) if library == "cupy" else (xp.cuda.Stream(), {"device": "cuda"})
    )
    with stream if library == "cupy" else xp.cuda.stream(stream):
        x = xp.ones(1024, **place)
        y = (x + 1) * 3
        with cuda.capture(stream) as capture:
            y = (x + 1) * 3
        later = [xp.zeros(1024, **place) for _ in range(8)]
        with capture.graph.parameterize(x=x).instantiate() as exe:
            del capture
            for value in (2, 3, 4):
                exe.launch(stream=stream, x=x * value)
                assert np.all(cuda.wrap(y).numpy() == 3 * value + 3)
    assert not any(array.any() for array in later)


@pytest.mark.parametrize("work", ["dropout", "rand", "sampling", "attention"])
def test_importing_a_graph_that_draws_random_numbers_warns(torch, models, work):
    functions = {
        "dropout": lambda x: torch.nn.functional.dropout(x, 0.5),
        "rand": torch.rand_like,
        "sampling": lambda x: torch.multinomial(x[0, 0].float().softmax(-1), 1),
        "attention": lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
    }
    source, _ = models.capture(functions[work], [torch.ones(1, 2, 64, 64, device="cuda", dtype=torch.half)])
    with pytest.warns(hg.CaptureWarning, match="same ones on every launch"):
        hg.import_graph(source)
