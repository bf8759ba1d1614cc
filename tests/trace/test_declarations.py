"""The trace library builds with no toolkit, so what it declares of CUDA is held against the real headers."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.trace.tracing import PROGRAMS

HEADERS = Path("/usr/local/cuda/include")
NATIVE = Path(__file__).parents[2] / "native" / "trace"

pytestmark = pytest.mark.skipif(
    not (HEADERS / "cudaTypedefs.h").exists(), reason=f"CUDA's headers are not in {HEADERS}"
)


def test_layouts_and_constants():
    subprocess.run(
        ["c++", "-std=c++17", "-fsyntax-only", "-I", HEADERS, "-I", NATIVE, PROGRAMS / "layouts.cpp"], check=True
    )


def test_every_function_that_changes_an_executable_is_watched():
    declared = set(re.findall(r"CUDAAPI (cu\w+)\(", (HEADERS / "cuda.h").read_text()))
    wanted = {
        name
        for name in declared
        if re.match(r"cuGraph(Instantiate|Launch|Exec(?!Get))|cuStream.*(Begin|End)Capture", name)
    }
    watched = set(re.findall(r"ENTRY\((cu\w+),", (NATIVE / "entry_points.def").read_text()))
    assert len(wanted) > 20 and wanted - watched == set()


def test_the_version_from_which_an_update_takes_a_struct():
    version = re.search(r"kCudaWithUpdateInfo = (\d+)", (NATIVE / "abi.h").read_text())[1]
    assert re.search(rf"PFN_cuGraphExecUpdate_v{version}\).*ResultInfo", (HEADERS / "cudaTypedefs.h").read_text())
