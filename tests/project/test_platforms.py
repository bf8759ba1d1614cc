"""No macOS, Windows or Arm machine is at hand, so a process is made to lack what each of them lacks."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import pytest

DUMP = Path(__file__).parents[1] / "formats" / "data" / "resnet18_b16.plain.dot.gz"
NO_BINDINGS = """
import ctypes, multiprocessing.connection, os, signal, subprocess, sys, tempfile, uuid
import networkx, numpy
sys.modules.update(dict.fromkeys(["hip", "rocm", "msgpack", "cuda", "hipgraphs._native"]))
"""
LACKS = {
    "arm": NO_BINDINGS,
    "macos": NO_BINDINGS + "sys.platform = 'darwin'",
    "windows": NO_BINDINGS
    + """
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["resource", "fcntl", "pwd", "termios"]))
del os.fork, os.register_at_fork, signal.SIGPIPE, ctypes.CDLL
""",
}


def run(platform, code, folder):
    # Without the stand-in's path, whose start-up code is for Linux.
    command = [sys.executable, "-E", "-c", f"{LACKS[platform]}\n{code}"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("platform", LACKS)
def test_every_public_name_imports_and_the_command_line_works(platform, tmp_path):
    (tmp_path / "a.dot").write_bytes(gzip.decompress(DUMP.read_bytes()))
    code = """if True:
        import hipgraphs as hg
        from hipgraphs.cli.main import main
        [getattr(hg, name) for name in hg.__all__]
        hg.save(hg.load("a.dot"), "b.json")
        for line in ("check a.dot b.json --driver cuda", "diff a.dot a.dot", "show a.dot", "draw a.dot", "doctor"):
            assert main(line.split()) == 0, line
    """
    out = run(platform, code, tmp_path)
    assert out.startswith("SUCCESS on cuda")
    assert re.search(r"hip:0 +missing .*needs Linux", out) and re.search(r"extension +missing .*slower", out)


def test_without_hips_packages_the_next_device_is_chosen(tmp_path):
    code = "os.environ.pop('HIPGRAPHS_DEVICE', None); import hipgraphs; print(hipgraphs.device().kind)"
    assert run("arm", code, tmp_path) == "cpu\n"
