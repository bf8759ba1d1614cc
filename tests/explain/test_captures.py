"""On graphs that PyTorch captured, the true cause is in the first eight lines."""

import itertools
import re
import textwrap

import pytest

import hipgraphs as hg
from hipgraphs.explain.cause import one_line
from hipgraphs.explain.names import Names
from tests.explain.captures import BATCHES, dumped, fits, llama, pytorch, top


def test_the_whole_text_for_a_llama_step():
    assert str(hg.check_update(llama(32), llama(256), "cuda")) == textwrap.dedent("""\
        TOPOLOGY_CHANGED on cuda: 710 nodes became 694
          16 kernels are gone, all alike: cublasLt::splitKreduce_kernel (#54, #97 and 14 more)
            each came after nvjet_sm90_tst_64x32_64x16_4x1_v_bz_splitK_TNT
          The graphs must have the same number of nodes.
          cuBLAS chose these nodes, usually by shape. Keep an executable for each shape: hg.ExecutableCache.
        If it were accepted, it would still not be safe (cuda.cluster):
          80 kernels changed cluster: nvjet_sm90_tst_64x64_64x13_2x1_v_bz_TNT and 1 other (#21, #39 and 78 more)
        The rest is harmless: 694 changes (arguments, grid, kernel).""")


@pytest.mark.parametrize("driver", ["cuda", "hip"])
@pytest.mark.parametrize(("old", "new"), [*itertools.permutations(BATCHES, 2)])
def test_every_pair_of_llama_steps(old, new, driver):
    verdict = hg.check_update(llama(old), llama(new), driver)
    wanted = [
        *["16 kernels are gone, all alike: cublasLt::splitKreduce_kernel"] * (new == 256),
        *["16 kernels are new, all alike: cublasLt::splitKreduce_kernel"] * (old == 256),
        *["16 memcpy nodes became kernels: elementwise_kernel<direct_copy>"] * (old == 1),
        *["16 kernels became memcpy nodes: elementwise_kernel<direct_copy>"] * (new == 1),
    ] or ["64 kernels changed cluster: nvjet" if driver == "cuda" else "SUCCESS on hip"]
    assert all(cause in top(verdict) for cause in wanted) and fits(str(verdict))
    assert "Keep the cluster size" not in str(verdict) and ("hg.ExecutableCache" in str(verdict)) != verdict.safe


@pytest.mark.parametrize(
    ("name", "driver", "cause"),
    [
        ("copy_direction", "cuda", "Changed direction:\n    instantiated  host to device\n"),
        ("join_order", "cuda", "waits for the same nodes in another order: vectorized_elementwise_kernel<add> (#7)"),
        ("fork_order", "hip", "1 kernel forks into the same branches in another order"),
        ("train_b8_b4096", "cuda", "2 kernels are new, all alike: cublasLt::splitKreduce_kernel (#12, #16)"),
        ("train_b8_b4096", "hip", "1 memset is new (#17)"),
    ],
)
def test_dumps(name, driver, cause):
    verdict = hg.check_update(*dumped(name), driver)
    assert cause in top(verdict) and fits(str(verdict))
    assert verdict.path is None or f"(#{verdict.path[0]})" in str(verdict)


@pytest.mark.parametrize(
    ("family", "old", "new", "cause"),
    [
        ("resnet18", "b16", "b32", "1 kernel has moved, with a programmatic edge: cask_plugin"),
        ("resnet18", "b8", "b16", "1 kernel is new: cublasLt::splitKreduce_kernel (#119)"),
        ("resnet18", "b1", "b8", "13 kernels are new, all alike: cudnn::nhwcToNchwKernel"),
        ("transformer", "b4-s16", "b4-s128", "3 kernels are gone, all alike: cublasLt::splitKreduce_kernel"),
        ("forks", "fork012-join012-three", "fork012-join102-three", "The graph ends in the same nodes, in another"),
    ],
)
def test_other_models(family, old, new, cause):
    assert cause in top(hg.check_update(pytorch()[family][old], pytorch()[family][new], "cuda"))


@pytest.mark.parametrize("driver", ["cuda", "hip"])
def test_any_two_captures_fit_the_screen(driver):
    graphs = [llama(1), *(graph for family in pytorch().values() for graph in list(family.values())[:4])]
    for old, new in itertools.permutations(graphs, 2):
        verdict = hg.check_update(old, new, driver)
        assert fits(str(verdict)) and "at::native" not in str(verdict), str(verdict)
        assert len(one_line(verdict)) <= 120 and not re.search(r"0x[0-9a-f]{6}|\(#|\n", one_line(verdict))


def test_one_line_is_equal_for_repeats_of_a_cause():
    lines = {
        one_line(hg.check_update(llama(batch), llama(256), driver)) for batch in (4, 32) for driver in ("cuda", "hip")
    }
    assert lines == {"16 kernels are gone: cublasLt::splitKreduce_kernel"}


def test_short_names_are_short_and_distinct():
    graphs = [*map(llama, BATCHES), *(graph for family in pytorch().values() for graph in family.values())]
    functions = {node.op.kernel.name for graph in graphs for node in graph.nodes if node.kind == "kernel"}
    short = set(map(Names(*(graph.snapshot() for graph in graphs)).function, functions))
    assert len(short) == len(functions) > 80 and max(map(len, short)) <= 72
    assert {"elementwise_kernel<direct_copy>", "vectorized_elementwise_kernel<silu>", "reduce_kernel<Mean>"} <= short


def test_full_names_on_request():
    verdict, function = hg.check_update(llama(1), llama(4), "cuda"), llama(4)[37].op.kernel.name
    assert len(function) > 300 and function in verdict.text(full_names=True)
    assert function in hg.diff(llama(1), llama(4), "cuda").text(full_names=True)


def test_a_diff_leads_with_the_summary_and_groups_the_rest():
    found = hg.diff(llama(32), llama(256), "cuda")
    assert str(found).startswith(f"{found.verdict}\n") and fits(str(found))
    assert "  harmless   113 kernels changed kernel: nvjet" in str(found)
    assert found.text(None).startswith(f"{found.verdict}\n") and found.text(None).count("\n") > len(found) > 2000
    assert [node.index for node in found.verdict.removed] == list(range(54, 710, 43))


def test_origins_are_shown():
    old, origin = llama(32).copy(), hg.Origin("aten.mm", "/src/model.py", 212, "forward")
    for index in range(53, 710, 43):
        old[index].origin = origin
    assert "splitK_TNT, aten.mm at model.py:212 in forward" in top(hg.check_update(old, llama(256), "cuda"))
    old[54].origin = hg.Origin("aten.linear", "/src/mlp.py", 7)
    found = hg.diff(old, llama(256), "cuda")
    assert "aten.linear at mlp.py:7" in top(found.verdict) and "at mlp.py:7" in hg.draw(found.verdict).svg
    assert "removed kernel cublasLt::splitKreduce_kernel (#54), aten.linear at mlp.py:7" in found.text(None)
