"""What NVRTC, hiprtc and the host's compiler must all do alike. None needs a GPU."""

import locale
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hipgraphs import CompileError, DeviceError, Kernel
from hipgraphs.backends.compilers import hiprtc, host, nvrtc
from hipgraphs.kernels.c_types import VECTOR_COMPONENTS

EMPTY = Kernel("__global__ void k(float* y) {}", "k")
WIDEST = ["long4", "ulong4", "longlong4", "ulonglong4", "double4"]  # aligned to 32 bytes by HIP, 16 by CUDA
needs_nvrtc = pytest.mark.usefixtures("nvrtc_present")


@pytest.fixture
def nvrtc_present():
    try:
        nvrtc.version()
    except DeviceError as error:
        pytest.skip(str(error))


def for_cuda(kernel):
    return nvrtc.compile_for_cuda(kernel, "sm_90")


def for_hip(kernel):
    return hiprtc.compile_for_hip(kernel, "gfx90a")


@pytest.fixture(params=["cpu", pytest.param("hip", marks=pytest.mark.hip), "cuda"])
def compiles(request):
    """Compiles a kernel, and says whether the result holds it."""

    def check(kernel):
        if request.param == "cpu":
            return host.compile_for_host(kernel).address != 0
        binary, symbol = (for_hip if request.param == "hip" else for_cuda)(kernel)
        return (
            Kernel.from_binary(binary, symbol, kernel.signature).vendor == request.param and symbol.encode() in binary
        )

    if request.param == "cuda":
        request.getfixturevalue("nvrtc_present")
    return check


def test_the_compiler_agrees_with_the_reader_on_every_type(compiles):
    types = ["bool", "char", "signed char", "long", "unsigned long long", "size_t", "ptrdiff_t", "uintptr_t"]
    types += ["int8_t", "std::uint64_t", "ushort", "double", "dim3", "__half", "half2", "__nv_bfloat16"]
    types += [f"{name}{length}" for name in VECTOR_COMPONENTS for length in (1, 2, 3, 4)]
    parameters = ", ".join(f"const {name}*" + f", char, {name}" * (name not in WIDEST) for name in types)
    assert compiles(Kernel(f"__global__ void k({parameters}) {{}}", "k"))


@pytest.mark.hip
def test_a_vector_that_hip_lays_out_differently_is_refused():
    with pytest.raises(CompileError, match=r"\('v'\) is aligned to 16 bytes"):
        for_hip(Kernel("__global__ void k(float* y, double4 v) {}", "k"))


def test_a_template_in_a_namespace_with_a_struct_and_a_macro(compiles):
    source = """
    #include <cuda_runtime.h>
    #include <hip/hip_runtime.h>
    #include <cstdint>
    struct Pair { double scale; int count; };
    namespace ns { template <class U, int N> __global__ void k(U* y, T x, Pair p) { y[N] = x * p.scale; } }
    """
    signature = ["float* y, short x", np.dtype("f8,i4", align=True)]
    assert compiles(Kernel(source, "ns::k<float, 2>", signature=signature, options=["-DT=short", "-O3"]))


@pytest.mark.parametrize(
    ("signature", "complaint"),
    [
        ("float* y", "has 1 parameter"),
        ("const float* y, int n", r"parameter 0 \('y'\) points to const"),
        ("int* y, int n", "points to int32"),
        ("float* y, float n", r"parameter 1 \('n'\) is float32"),
        ("float* y, int* n", "is a pointer"),
    ],
)
def test_a_wrong_signature_is_caught(compiles, signature, complaint):
    with pytest.raises(CompileError, match=complaint):
        compiles(Kernel("__global__ void k(float* y, int n) {}", "k", signature=signature))


def test_a_macro_that_misleads_the_reader_is_caught(compiles):
    with pytest.raises(CompileError, match="is int32, and the compiler sees another"):
        compiles(Kernel("#define int32_t float\n__global__ void k(int32_t n) {}", "k"))


def test_compiling_leaves_the_encoding_of_text_files_alone(compiles):
    def encodings():
        before = locale.getencoding()
        compiles(Kernel(f"__global__ void k() {{}} // {uuid.uuid4()}", "k"))
        return before, locale.getencoding()

    with ThreadPoolExecutor(1) as new_thread:  # this one may have compiled before
        before, after = new_thread.submit(encodings).result()
    assert after == before


def test_a_missing_kernel_is_named(compiles):
    with pytest.raises(CompileError, match=r"Kernel 'other' .* no such kernel"):
        compiles(Kernel(EMPTY.source, "other", signature=""))


def test_an_error_shows_the_line_of_the_source(compiles):
    with pytest.raises(CompileError, match=r"line 3: .*oops.*\n +3 \| y\[0\] = oops; // größe"):
        compiles(Kernel("\n__global__ void k(float* y) {\n  y[0] = oops; // größe\n}", "k", options=["-DA=1"]))


def test_a_hidden_neighbour_and_a_trailing_backslash_do_no_harm(compiles):
    source = "#ifdef NEVER\n__global__ void hidden() {}\n#endif\n__global__ void k() {} // ends in \\"
    assert compiles(Kernel(source, "k"))


@needs_nvrtc
def test_a_gpu_newer_than_nvrtc_gets_ptx():
    binary, symbol = nvrtc.compile_for_cuda(EMPTY, "sm_990")
    assert f".entry {symbol}".encode() in binary


@needs_nvrtc
@pytest.mark.parametrize(("arch", "message"), [("sm_20", "and newer"), ("sm_90 -G", "not an NVIDIA")])
def test_impossible_nvidia_targets(arch, message):
    with pytest.raises(DeviceError, match=message):
        nvrtc.compile_for_cuda(EMPTY, arch)


@needs_nvrtc
def test_volta_needs_cuda_12s_compiler_and_is_told_so():
    if nvrtc.version().startswith("12."):
        assert nvrtc.compile_for_cuda(EMPTY, "sm_70").binary.startswith(b"\x7fELF")
    else:
        with pytest.raises(DeviceError, match=r"sm_75 and newer, not sm_70.*`cuda12` extra"):
            nvrtc.compile_for_cuda(EMPTY, "sm_70")


@pytest.mark.hip
def test_a_binary_runs_only_on_its_vendor(tmp_path):
    binary, symbol = for_hip(EMPTY)
    (tmp_path / "k.hsaco").write_bytes(binary)
    kernel = Kernel.from_binary(tmp_path / "k.hsaco", symbol, "float* y")
    assert for_hip(kernel) == (binary, symbol)
    for other in (for_cuda, host.compile_for_host):
        with pytest.raises(DeviceError, match="binary for AMD GPUs"):
            other(kernel)


@pytest.mark.parametrize(("command", "message"), [("no-such-compiler", "cannot be run"), ("false", "failed")])
def test_a_missing_host_compiler_says_what_to_do(monkeypatch, command, message):
    monkeypatch.setenv("CXX", command)
    with pytest.raises(DeviceError, match=f"{message}.*set CXX"):
        host.compile_for_host(EMPTY)
