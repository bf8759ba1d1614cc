import gzip

import pytest

import hipgraphs as hg
from hipgraphs.formats.dumps import from_dump
from hipgraphs.kernels.demangle import demangled
from hipgraphs.update.sameness import same_wiring
from tests.formats.examples import DATA, answer, packed

CASES = packed("cuda_dumps.jsonl.gz")
POOLED = {"memcpy-7-8", "memcpy-8-7", "memcpy-8-9", "memcpy-9-8"}
VERBOSE = ("1", "3")


def verdict_on(case, flags):
    return hg.check_update(from_dump(case["old"][flags]), from_dump(case["new"][flags]), "cuda")


def agrees(verdict, case):
    paths = [case[key] and tuple(case[key]) for key in ("path", "from_path")]
    return [verdict.code, verdict.path, verdict.from_path] == [case["result"], *paths]


def test_verbose_dumps_get_the_drivers_verdict():
    wrong = {
        name
        for name, case in CASES.items()
        for flags in VERBOSE
        if flags in case["old"] and not agrees(verdict_on(case, flags), case)
    }
    assert len(CASES) == 695 and wrong == POOLED
    assert all("comes from a pool" in str(verdict_on(CASES[name], "1").unknowns) for name in POOLED)


def test_a_plain_dump_is_right_or_says_what_it_lacks():
    for name, case in CASES.items():
        verdict = verdict_on(case, "0")
        assert agrees(verdict, case) or "a verbose dump shows this" in str(verdict.unknowns), name
        assert verdict.unknowns[0].startswith("edge kinds")


@pytest.mark.parametrize("name", ["every-node", "every-conditional", "scratch"])
def test_every_flag_gives_the_same_structure(name):
    verbose, *others = map(from_dump, [CASES[name]["old"]["1"], *CASES[name]["old"].values()])
    for other in others:
        assert same_wiring(other, verbose)
        assert [(path, op.kind) for path, _, op in other.walk()] == [(path, op.kind) for path, _, op in verbose.walk()]
    assert len(others) == 24


@pytest.mark.parametrize("flags", VERBOSE)
def test_parameters_are_read(flags):
    ops = from_dump(CASES["every-node"]["old"][flags]).ops
    config = ops[0].config
    assert (ops[0].kernel.name, config.grid, config.block, config.shared) == (
        "ns::big<double, 3>",
        (4, 2, 1),
        (8, 4, 2),
        64,
    )
    assert ops[1].config.cooperative and ops[2].config.priority == -1
    assert (ops[5].pattern, ops[5].element_size, ops[5].width, ops[5].height, ops[5].pitch) == (200, 4, 16, 4, 128)
    assert [op.dst.address - ops[9].dst.address for op in ops[9:12]] == [0, 512, 8 + 4 * 128]
    assert (ops[13].width, ops[13].height, ops[13].depth, ops[13].dst_pitch, ops[13].src_rows) == (64, 4, 2, 128, 8)
    assert [op.src.space for op in ops[13:16]] == ["pinned", "pageable", "managed"]
    assert [ops[at].direction for at in (12, 18, 20)] == ["unified to unified", "device to host", "host to array"]
    assert [op.kind for op in ops[21:]] == ["empty", "host", "record", "wait", "batch-mem-op", "child", "child"]
    alloc, copy, _, free = from_dump(CASES["scratch"]["old"][flags]).ops
    assert alloc.buffer.nbytes == 4096 and alloc.buffer.allocation is copy.src.allocation is free.buffer.allocation


def test_a_plain_capture_names_its_kernels_and_what_it_lacks():
    graph = from_dump(gzip.decompress((DATA / "resnet18_b16.plain.dot.gz").read_bytes()).decode())
    assert len(graph.ops) == 120
    assert graph.ops[4].kernel.name == "cudnn::bn_fw_inf_1C11_kernel_NCHW<float, float, true, 1>"
    assert not any(op.kernel.name.startswith("_Z") for op in graph.ops if op.kind == "kernel")
    assert "order of dependencies" in str(from_dump(CASES["captured-3"]["new"]["0"]).unknowns)


def test_dumps_saved_as_json_keep_their_verdicts(tmp_path):
    for name, case in list(CASES.items())[:260:3]:
        graphs = []
        for side in ("old", "new"):
            hg.save(from_dump(case[side]["1"]), tmp_path / "graph.json")
            graphs.append(hg.load(tmp_path / "graph.json"))
        assert answer(hg.check_update(*graphs, "cuda"))[:4] == answer(verdict_on(case, "1"))[:4], name


def test_names_that_are_not_cpp_symbols_stay():
    names = ["_Z4axpyPfPKffi", "_ZN12_GLOBAL__N_11kEv", "_Znonsense", "triton_poi_fused_0", "i"]
    assert list(demangled(names).values()) == ["axpy", "(anonymous namespace)::k", *names[2:]]


def test_a_kernel_may_be_named_like_a_type_of_node():
    text = CASES["kernel-0-0"]["old"]["0"].replace("_ZN2ns3bigIdLi3EEEvT_", "EMPTY")
    assert [op.kind for op in from_dump(text).ops] == ["empty", "kernel"]
