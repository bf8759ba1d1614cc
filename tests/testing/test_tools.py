"""The assertion, the pytest plugin, `doctor`, the arguments of `fuzz`, and the page of rules."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hipgraphs as hg
from hipgraphs.cli.main import main
from hipgraphs.testing import assert_updatable
from tools import rules_page

ROOT = Path(__file__).parents[2]
USERS_TESTS = """
import sys

def test_the_plugin_has_loaded_nothing_heavy():
    assert not {"numpy", "attrs", "hipgraphs.graph"} & set(sys.modules)

def test_devices(hg_device):
    assert hg_device.zeros(3).numpy().tolist() == [0, 0, 0]

def test_updates(assert_updatable):
    import hipgraphs as hg
    new = hg.Graph()
    new.empty(name="extra")
    assert_updatable(hg.Graph(), new, drivers=["cuda"])

def test_strategies_say_what_to_install():
    import pytest
    sys.modules["hypothesis"] = None
    with pytest.raises(ImportError, match="`testing` extra"):
        from hipgraphs.testing import graphs
"""


def copy_into(space):
    graph = hg.Graph()
    graph.memcpy(hg.placeholder(8, space=space), hg.placeholder(8), name="read")
    return graph


def test_assert_updatable_explains_each_driver_that_objects():
    assert_updatable(copy_into("pinned"), copy_into("pinned"))
    assert_updatable(copy_into("pageable"), copy_into("pinned"), "cuda")
    with pytest.raises(AssertionError, match=r"(?s)^SUCCESS on hip, but not safe.*copy-skipped"):
        assert_updatable(copy_into("pageable"), copy_into("pinned"))
    with pytest.raises(AssertionError, match=r"(?s)PARAMETERS_CHANGED on cuda at memcpy 'read'.* on hip at"):
        assert_updatable(copy_into("device"), copy_into("pinned"))
    with pytest.raises(hg.ArgumentError, match="drivers is empty"):
        assert_updatable(hg.Graph(), hg.Graph(), [])


def test_the_plugin_in_a_users_project(tmp_path):
    module = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]["hipgraphs"]
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    plain = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "ROCM_PATH")}
    plain |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(Path(hg.__file__).parents[1])}
    command = [sys.executable, "-m", "pytest", "-p", module, "-rA", "--hg-device=cpu", "--hg-device=cuda:99"]
    output = subprocess.run(command, cwd=tmp_path, env=plain, capture_output=True, text=True).stdout
    assert {name: result for result, name in re.findall(r"^([A-Z]+) test_mine.py::test_(\S+)", output, re.M)} == {
        "the_plugin_has_loaded_nothing_heavy": "PASSED",
        "devices[cpu]": "PASSED",
        "devices[cuda:99]": "ERROR",
        "updates": "FAILED",
        "strategies_say_what_to_install": "PASSED",
    }
    assert "TOPOLOGY_CHANGED on cuda" in output and "'extra'" in output


def test_doctor_lists_each_device_that_works(dev, capsys):
    assert main(["doctor"]) == 0
    assert re.search(rf"^  {dev.kind}(:0)? +found .*rules of {dev.drivers[0]}", capsys.readouterr().out, re.M)


def test_doctor_says_what_to_install(capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert main(["doctor"]) == 0
    assert re.search(r"^  C\+\+ +missing .*[Ii]nstall g\+\+", capsys.readouterr().out, re.M)


@pytest.mark.parametrize(("device", "message"), [("cpu", "needs a GPU's driver"), ("gpu", "unknown device")])
def test_fuzz_refuses_what_is_no_gpu(device, message, capsys):
    assert main(["fuzz", "--device", device]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--examples=0", "--examples=many", "--jobs=1000", "--without=hip.nothing"])
def test_fuzz_refuses_bad_options(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fuzz", option])
    assert option.partition("=")[0] in capsys.readouterr().err.splitlines()[-1]


def test_the_page_of_rules_is_up_to_date():
    hint = "run: python tools/rules_page.py > docs/rules.md"
    assert (ROOT / "docs" / "rules.md").read_text() == rules_page.page(), hint


def test_rules_keep_their_summaries_without_docstrings():
    script = "from tools.rules_page import page; print(page(), end='')"
    printed = subprocess.run([sys.executable, "-OO", "-c", script], cwd=ROOT, capture_output=True, text=True).stdout
    assert printed == rules_page.page()
