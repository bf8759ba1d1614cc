"""A GPU that is newer than the runtime. hiprtc 6 would crash, so each case has a process of its own."""

import pytest

from tests.hip.raw import version
from tests.runtime.scripts import run_script


@pytest.mark.hip
def test_the_compiler_refuses_a_target_that_it_does_not_know():
    code = """
        from hipgraphs.backends.compilers.hiprtc import compile_for_hip
        for arch in ("gfx950", "gfx9999", "gfx1100:xnack+", "gfx90a:sramecc+:xnack-"):
            try:
                print(compile_for_hip(bump, arch).binary[1:4].decode())
            except hg.DeviceError as error:
                print("unknown" if f"does not know {arch}." in str(error) else error)
    """
    done = run_script(None, code)
    assert done.stdout.split() == ["unknown" if version() == "6.3" else "ELF", "unknown", "unknown", "ELF"], done.stderr


@pytest.mark.standin
def test_opening_it_says_that_the_runtime_may_be_too_old():
    done = run_script(None, "hg.device('hip')", HSA_STANDIN_GPU="gfx950" if version() == "6.3" else "gfx9999")
    assert done.returncode == 1 and f"may need a later ROCm than HIP {version()}" in done.stderr
