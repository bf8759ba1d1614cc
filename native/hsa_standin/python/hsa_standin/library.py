"""Where the stand-in's shared library lives, and how it is built and loaded."""

import ctypes
import fcntl
import functools
import os
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

HOME = Path(__file__).resolve().parents[2]
RUNTIMES = HOME.parents[1] / ".rocm"
SOURCES = HOME / "src"
LIBRARY = RUNTIMES / "standin" / "libhsa-runtime64.so.1"

_CONTROLS = {
    "standin_fail_allocations": (None, [c_uint64, c_uint64]),
    "standin_finish_trace": (c_char_p, []),
    "standin_memory_usage": (None, [c_int, POINTER(c_uint64), POINTER(c_uint64)]),
    "standin_register_kernel": (c_bool, [c_char_p, c_size_t, c_char_p, c_void_p]),
    "standin_set_kernels_skipped": (None, [c_bool]),
    "standin_set_paused": (None, [c_bool]),
    "standin_set_reversed": (None, [c_bool]),
    "standin_start_trace": (None, []),
    "standin_take_faults": (c_char_p, []),
}


def build_if_stale() -> None:
    """Bring the library up to date. Any number of processes may call this at once."""
    if _is_current():
        return
    LIBRARY.parent.mkdir(exist_ok=True)
    with open(LIBRARY.with_name("build.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_current():
            unfinished = LIBRARY.with_name("unfinished.so")
            _compile(unfinished)
            unfinished.replace(LIBRARY)


@functools.cache
def library() -> ctypes.CDLL:
    """The library. Once it is loaded, its soname satisfies the runtime in place of AMD's own."""
    loaded = ctypes.CDLL(str(LIBRARY))
    for name, (result, parameters) in _CONTROLS.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded


def _is_current() -> bool:
    newest_source = max(source.stat().st_mtime for source in SOURCES.iterdir())
    return LIBRARY.exists() and LIBRARY.stat().st_mtime >= newest_source


def _compile(output: Path) -> None:
    import subprocess

    # As one translation unit, the standard headers are parsed once and not for every file.
    unit = "".join(f'#include "{source.name}"\n' for source in sorted(SOURCES.glob("*.cpp")))
    command = [
        os.environ.get("CXX", "c++"),
        *("-std=c++20", "-O1", "-Wall", "-Wextra", "-shared", "-fPIC", "-pthread", "-DLITTLEENDIAN_CPU"),
        *("-iquote", str(SOURCES), "-isystem", str(RUNTIMES / "6.3" / "include")),
        *("-Xlinker", f"--version-script={SOURCES / 'exports.map'}", f"-Wl,-soname,{LIBRARY.name}"),
        *("-x", "c++", "-", "-o", str(output)),
    ]
    subprocess.run(command, input=unit, text=True, check=True)
