"""A C program on each of AMD's runtimes, over the HSA stand-in; or only on the one that is asked for."""

import os
import shlex
import signal
import subprocess
import sys
import time

import pytest
from hsa_standin.activation import VERSION_VARIABLE, VERSIONS
from hsa_standin.library import LIBRARY, RUNTIMES

import hipgraphs as hg
from hipgraphs.backends.compilers.hiprtc import compile_for_hip
from hipgraphs.cli.main import main
from tests.trace.tracing import PROGRAMS, place_of, traced

pytestmark = pytest.mark.standin

CODES = ["SUCCESS", *["TOPOLOGY_CHANGED"] * 3, "NODE_TYPE_CHANGED", "SUCCESS"]
WANTED = [os.environ[VERSION_VARIABLE]] if VERSION_VARIABLE in os.environ else VERSIONS
on_one_runtime = pytest.mark.parametrize("version", WANTED[:1], scope="module")


@pytest.fixture(scope="module", params=WANTED)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def program(version, tmp_path_factory):
    libraries = RUNTIMES / version / "lib"
    if not (RUNTIMES / version / ".installed").exists():
        pytest.skip(f"HIP {version} is not installed; run native/hsa_standin/fetch-runtime {version}")
    folder, loader = tmp_path_factory.mktemp("hip"), libraries / "ld-linux-x86-64.so.2"
    inputs = [
        PROGRAMS / "hip_program.c",
        "-Wl,--no-as-needed",
        LIBRARY,
        libraries / "libamdhip64.so",
        "-pthread",
        "-ldl",
    ]
    subprocess.run(["cc", "-g", *inputs, "-Wl,--allow-shlib-undefined", "-o", folder / "binary"], check=True)
    # Some runtimes bring their own C library, and with it their own loader.
    start = [loader if loader.exists() else "/lib64/ld-linux-x86-64.so.2", "--library-path"]
    start += [f"{LIBRARY.parent}:{libraries}", folder / "binary"]
    (folder / "program").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, start))} "$@"\n')
    (folder / "program").chmod(0o755)
    return folder / "program"


def with_limits(**limits):
    """The command, with some of its limits lowered so that a short run reaches them."""
    lines = ["import hipgraphs.trace.tracer"]
    lines += [f"hipgraphs.trace.{name.replace('__', '.')} = {value}" for name, value in limits.items()]
    return [sys.executable, "-c", "\n".join([*lines, "import hipgraphs.__main__"]), "trace"]


def test_each_update_has_the_code_that_the_runtime_gave(program, version, tmp_path):
    result = traced(tmp_path, program, "codes", "3")
    assert result.status == 3
    assert result.codes == result.printed_codes == CODES == [update["predicted"] for update in result.json["updates"]]
    assert result.calls == {"captures": 6, "instantiations": 1, "updates": 6, "node_changes": 0}
    assert all(total["seconds"] > 0 for total in result.json["totals"].values() if total["calls"])
    assert result.findings == [("refused", 3), ("refused", 1)]
    caller = f"{place_of('hip_program.c', '// the caller')} in update"
    assert {update["caller"] for update in result.json["updates"]} == {caller}
    assert "Refused updates: 4\n  3 times, in " in result.text and f"from {caller}:" in result.text
    assert f"TOPOLOGY_CHANGED on hip-{version}" in result.text


def test_an_accepted_update_that_keeps_the_old_edges_is_reported_each_time(program, tmp_path):
    result = traced(tmp_path, program, "rewired", options=["--save", "my graphs"])
    assert result.codes == result.printed_codes == ["SUCCESS"] * 3
    assert [update["safe"] for update in result.json["updates"]] == [False, False, True]
    assert result.findings == [("unsafe", 2)]
    assert "accepted, but that are not safe: 2" in result.text

    command = next(line for line in result.text.splitlines() if line.startswith("    hipgraphs diff 'my graphs/"))
    _, _, old, new, _, driver = shlex.split(command)
    old, new = str(tmp_path / old), str(tmp_path / new)
    assert [hazard.rule.id for hazard in hg.check_update(hg.load(old), hg.load(new), driver).hazards] == ["hip.rewired"]
    assert main(["check", old, new, "--driver", driver]) == main(["diff", old, new, "--driver", driver]) == 1
    assert main(["draw", old, new, "-o", str(tmp_path / "picture.svg")]) == 0


def test_instantiations_that_an_update_could_have_replaced(program, tmp_path):
    result = traced(tmp_path, program, "instantiations")
    assert [(row["replaceable"], row["by_updating"]) for row in result.json["instantiations"]] == [
        (None, None), ("update", 1), (None, None), (None, None), ("aligned update", 4),
    ]  # fmt: skip
    assert "An update of an executable that had been destroyed" in result.text
    assert "An aligned update of an executable that was still alive" in result.text


@pytest.fixture(scope="module")
def code_object(tmp_path_factory):
    source = """struct Five { double values[5]; };
        extern "C" __global__ void mixed(char, char*, Five, short) {}
        extern "C" __global__ void bare() {}"""
    path = tmp_path_factory.mktemp("kernels") / "code"
    path.write_bytes(compile_for_hip(hg.Kernel(source, "bare"), "gfx90a").binary)
    return str(path)


def test_a_graph_that_was_made_under_another_device(program, code_object, tmp_path):
    result = traced(tmp_path, program, "devices", CODE_OBJECT=code_object)
    assert result.codes == result.printed_codes == ["UNSUPPORTED_FUNCTION_CHANGE"]
    assert result.json["updates"][0]["predicted"] == "UNSUPPORTED_FUNCTION_CHANGE"


def test_a_kernels_arguments_are_read_though_the_runtime_gives_no_sizes(program, code_object, tmp_path):
    result = traced(tmp_path, program, "arguments", options=["--save", "."], CODE_OBJECT=code_object)
    assert [(update["code"], update["safe"]) for update in result.json["updates"]] == [
        ("SUCCESS", True),
        ("SUCCESS", False),
    ]
    (launch,) = hg.load(tmp_path / result.json["updates"][1]["file"]).snapshot().bodies[0].ops
    assert [parameter.size for parameter in launch.kernel.signature.parameters] == [1, 8, 40, 2]
    assert (launch.kernel.name, launch.packed[-2:]) == ("mixed", b"\2\0")


def test_a_disagreement_is_reported_with_what_the_checker_could_not_see(program, tmp_path):
    result = traced(tmp_path, program, "pitched")
    assert result.codes == result.printed_codes == ["SUCCESS"]
    assert result.findings == [("disagreement", 1)]
    assert "The driver answered SUCCESS. The checker says: PARAMETERS_CHANGED" in result.text
    assert "hipMallocPitch" in result.text


def test_node_changes_and_calls_that_fail(program, tmp_path):
    result = traced(tmp_path, program, "changes")
    changes = result.json["totals"]["node_changes"]
    assert (changes["calls"], changes["failures"]) == (101, 1)
    assert result.codes == ["ERROR", "TOPOLOGY_CHANGED"]
    for line in (
        "hipGraphExecMemsetNodeSetParams returned error 1",
        "hipGraphExecUpdate returned error 1",
        "one by one",
    ):
        assert line in result.text


@pytest.mark.parametrize("scenario", ["by_dlsym", "by_proc_address", "beside_profiler"])
def test_however_the_program_reaches_the_runtime(scenario, program, version, tmp_path):
    result = traced(tmp_path, program, scenario, RUNTIME=str(RUNTIMES / version / "lib" / "libamdhip64.so"))
    assert (result.status, result.codes) == (0, CODES)


@pytest.mark.parametrize("scenario", ["last_error", "during_capture"])
def test_the_program_sees_no_difference(scenario, program, tmp_path):
    alone = subprocess.run([program, scenario], capture_output=True, text=True, check=True)
    result = traced(tmp_path, program, scenario)
    assert (result.status, result.output) == (0, alone.stdout)
    assert {row["nodes"] for row in result.json["instantiations"]} == {3}


@on_one_runtime
def test_launches_are_counted_when_asked(program, tmp_path):
    assert traced(tmp_path, program, "codes", options=["--launches"]).calls["launches"] == 5


@on_one_runtime
def test_child_processes_and_threads(program, tmp_path):
    result = traced(tmp_path, "sh", "-c", '"$0" codes; "$0" threads & "$0" threads; wait', program)
    assert result.codes == CODES + ["SUCCESS"] * 200
    assert len({update["process"] for update in result.json["updates"]}) == 3
    assert all(update["safe"] for update in result.json["updates"][len(CODES) :])


@on_one_runtime
def test_a_crash_gives_the_report_so_far(program, tmp_path):
    result = traced(tmp_path, program, "crash")
    assert (result.status, result.codes, result.calls["captures"]) == (-signal.SIGSEGV, CODES, 6)
    assert "was ended by signal 11" in result.text and "Refused updates: 4" in result.text


@on_one_runtime
def test_a_crash_inside_an_update_names_it(program, tmp_path):
    result = traced(tmp_path, program, "crash_inside")
    assert (result.status, result.codes, result.findings) == (-signal.SIGSEGV, ["ERROR"], [("unfinished", 1)])
    assert "hipGraphExecUpdate never returned. The checker says: TOPOLOGY_CHANGED" in result.text


@on_one_runtime
def test_a_long_run_saves_few_graphs_and_misses_no_update(program, tmp_path):
    tracer = with_limits(session__BACKLOG_BYTES=100_000, findings__MAX_PLAIN_GRAPHS=2)
    result = traced(tmp_path, program, "long_run", options=["--save", "graphs"], tracer=tracer, UPDATES="400")
    assert result.codes == result.printed_codes and result.findings == [("refused", 200)]
    assert sorted(os.listdir(tmp_path / "graphs")) == ["graph-0001.json", "graph-0002.json", "graph-0003.json"]


@on_one_runtime
def test_the_program_waits_for_a_tracer_that_is_behind_and_runs_on_without_it(program, tmp_path):
    command = [*with_limits(session__BACKLOG_BYTES=100_000), "sh", "-c", 'kill -STOP $PPID; "$0" long_run', program]
    environment = os.environ | {"TMPDIR": str(tmp_path), "UPDATES": "400"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as tracer:
        tracer.stdout.readline()
        time.sleep(0.5)
        waiting = [file.stat().st_size for file in tmp_path.glob("hipgraphs-trace-*/sent/*")]
        tracer.kill()
        assert len(tracer.stdout.readlines()) == 399
    assert 0 < sum(waiting) < 100_000


@on_one_runtime
def test_an_executable_that_was_forgotten_is_not_called_safe(program, tmp_path):
    result = traced(tmp_path, program, "crowded", tracer=with_limits(executables__MAX_NODES_HELD=50))
    assert [(update["code"], update["safe"]) for update in result.json["updates"]] == [("SUCCESS", None)]
    assert result.findings == [("unchecked", 1)]


@on_one_runtime
def test_calls_that_cannot_be_written_are_counted(program, tmp_path):
    result = traced(tmp_path, "sh", "-c", 'rm -r "$HIPGRAPHS_TRACE_SESSION/begun"; "$0" codes', program)
    assert (result.printed_codes, result.calls["updates"]) == (CODES, 6)
    assert "7 calls are counted but not listed" in result.text and "No update was refused" not in result.text


def test_python_is_traced_with_its_own_line(tmp_path):
    result = traced(tmp_path, sys.executable, PROGRAMS / "hip_python.py")
    assert result.codes == result.printed_codes == ["SUCCESS", "TOPOLOGY_CHANGED"]
    assert result.json["updates"][1]["caller"] == f"{place_of('hip_python.py', 'hipGraphExecUpdate')} in <module>"
