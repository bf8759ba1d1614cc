import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hipgraphs.backends.compilers import cache

SOURCE = "__global__ void k(int* out) { *out = N; }"
PROGRAM = """
import sys
import numpy as np
from hipgraphs import Kernel
from hipgraphs.backends.compilers.host import compile_for_host
kernel, out = Kernel(sys.argv[1], "k", options=sys.argv[2:]), np.zeros(1, "i4")
compile_for_host(kernel).run(kernel.signature.pack(out.ctypes.data), (1, 1, 1), (1, 1, 1))
print(out[0])
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    path = tmp_path / "a cache's; $name"
    monkeypatch.setenv("HIPGRAPHS_CACHE_DIR", str(path))
    return path


def start(*arguments):
    return subprocess.Popen([sys.executable, "-c", PROGRAM, *arguments], stdout=subprocess.PIPE, text=True)


def test_racing_processes_fill_a_cache_that_the_next_only_reads(folder):
    assert [process.communicate()[0] for process in [start(SOURCE, "-DN=42") for _ in range(2)]] == ["42\n"] * 2
    entries = {path: path.stat().st_ino for path in folder.iterdir()}
    assert [path.suffix for path in entries] == [".kernel"] * 2  # the kernel, and the CPU device's runtime
    assert start(SOURCE, "-DN=42").communicate()[0] == "42\n"
    assert {path: path.stat().st_ino for path in folder.iterdir()} == entries
    assert start(SOURCE, "-DN=7").communicate()[0] == "7\n"


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda entry: entry[:-1], lambda entry: entry[:-1] + b"!", lambda entry: entry[::-1]]
)
def test_a_damaged_entry_is_rebuilt_and_mended(folder, damage):
    cache.fetch(["key"], lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.fetch(["key"], lambda: b"second") == b"second"
    assert cache.fetch(["key"], lambda: b"third") == b"second"


def test_an_entry_under_another_name_is_not_trusted(folder):
    for key in "ab":
        cache.fetch([key], key.encode)
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert [cache.fetch([key], key.encode) for key in "ab"] == [b"a", b"b"]


def test_readers_never_see_half_of_a_write(folder):
    def fetch(turn):
        return cache.fetch([turn // 4], lambda: bytes([turn // 4]) * 200_000) == bytes([turn // 4]) * 200_000

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(fetch, range(120)))
    assert len(os.listdir(folder)) == 30


def test_a_cache_that_cannot_be_written_only_warns(folder):
    folder.write_text("a file")
    with pytest.warns(RuntimeWarning, match="HIPGRAPHS_CACHE_DIR"):
        assert cache.fetch(["key"], lambda: b"built") == b"built"


def test_an_edited_header_is_seen_by_the_next_run(tmp_path):
    headers = tmp_path / "my headers; $x"
    headers.mkdir()
    for value in (1, 2):
        (headers / "value.h").write_text(f"constexpr int value = {value};")
        assert start('#include "value.h"\n' + SOURCE, f"-I{headers}", "-DN=value").communicate()[0] == f"{value}\n"
