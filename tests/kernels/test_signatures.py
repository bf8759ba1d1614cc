import contextlib
import json
import pickle
import random
import time

import numpy as np
import pytest

from hipgraphs import ArgumentError, FormatError, GraphError, Kernel
from hipgraphs.kernels.signature import Signature

PAIR = np.dtype([("scale", "f8"), ("count", "i4")], align=True)


def kernel(parameters, **options):
    return Kernel(f"__global__ void k({parameters}) {{}}", "k", **options)


def summary(signature):
    """Such as "const f4* x": what the model relies on."""
    return [
        f"{'const ' * p.const}{'any' if p.dtype is None else p.dtype.str[1:]}{'*' * p.pointer} {p.name}"
        for p in signature.parameters
    ]


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("", []),
        ("void", []),
        ("const float* __restrict__ x, float const *y", ["const f4* x", "const f4* y"]),
        ("float* const x, const int n", ["f4* x", "i4 n"]),
        ("const float** rows, float* const* fixed", ["any* rows", "const any* fixed"]),
        ("const double a[], float (*m)[4], int c[2][3]", ["const f8* a", "f4* m", "i4* c"]),
        ("unsigned, long unsigned int n, short", ["u4 arg0", "u8 n", "i2 arg2"]),
        ("std::int64_t a, cuda::std::uint8_t b, size_t c", ["i8 a", "u1 b", "u8 c"]),
        ("void* p, char* bytes, const Pair<int, float>* q", ["any* p", "any* bytes", "const any* q"]),
        ("float4* v, __half* h, int2 both, bool on", ["f4* v", "f2* h", "V8 both", "b1 on"]),
        ("int a /* , int b */, // int c,\n int d = f(1, 2)", ["i4 a", "i4 d"]),
        ("[[maybe_unused]] int a, __attribute__((unused)) float b", ["i4 a", "f4 b"]),
    ],
)
def test_parameters_are_read(declared, expected):
    assert summary(kernel(declared).signature) == expected


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ('extern "C" __global__ void k(int n) {}', "k"),
        ('extern "C" { __device__ int f(float x) { return 1; } void __global__ k(int n) {} }', "k"),
        ("namespace a { namespace b::c { __global__ void k(int n) {} } }", "a::b::c::k"),
        ("namespace a { __global__ void k(float x) {} } __global__ void k(int n) {}", "k"),
        ("__global__ void k(int); __global__ void __launch_bounds__(64, 2)\nk(int n) {}", "k"),
        ("// __global__ void k(float x) {}\n/* __global__ void k(); */ __global__ void k(int n) {}", "k"),
        ('auto s = R"x(" __global__ void k(); )x"; char c = \'"\'; __global__ void k(int n) {}', "k"),
        ("#if 0\n__global__ void k(float x) {}\n#else\n__global__ void k(int n) {}\n#endif", "k"),
        ("#define M \\\n __global__ void k(float x);\n__global__ void k(int n) {}", "k"),
    ],
)
def test_the_right_declaration_is_found(source, name):
    assert summary(Kernel(source, name).signature) == ["i4 n"]


def test_a_source_saved_on_windows_is_the_same_kernel():
    source = "#define A \\\n 1\n__global__ void k(int n) {} // größe\n"
    assert Kernel("\ufeff" + source.replace("\n", "\r\n"), "k") == Kernel(source, "k")


def test_parameters_lie_at_their_natural_alignment():
    signature = kernel("char a, double b, short c, float4 d, float3 e, int* f").signature
    assert (signature.offsets, signature.size) == ((0, 8, 16, 32, 48, 64), 72)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Kernel("__global__ void other() {}", "k"), GraphError, r"declares \['other'\]"),
        (lambda: kernel("real x"), GraphError, "unknown size.*State it"),
        (lambda: kernel("int& x"), GraphError, "not a pointer or a value"),
        (lambda: kernel("int a\n#ifdef B\n, int b\n#endif\n, T c"), GraphError, "State it"),
        (lambda: Kernel("template <class T> __global__ void k(T* x) {}", "k<int>"), GraphError, "template"),
        (lambda: Kernel("__global__ void k(int); __global__ void k(float);", "k"), GraphError, "more than once"),
        (lambda: kernel(", ".join(["double"] * 5000)), GraphError, "the limit is"),
        (lambda: kernel("", signature="Pair p"), GraphError, "structured dtype"),
        (lambda: kernel("", signature=[float]), ArgumentError, "Item 0"),
        (lambda: kernel("", signature=[np.dtype("O")]), GraphError, "cannot have dtype"),
        (lambda: kernel("", signature=4), ArgumentError, "a string or a list"),
        (lambda: kernel("", options="-DN=4"), ArgumentError, "a list of strings"),
        (lambda: kernel("", options=["-DN=4\n#error"]), ArgumentError, "a list of strings"),
        (lambda: kernel("", max_threads=0), GraphError, "at least 1"),
        (lambda: Kernel(b"", "k"), ArgumentError, "not bytes"),
        (lambda: Kernel("\0", "k"), GraphError, "UTF-8"),
        (lambda: Kernel.from_binary(b"MZ", "k", ""), GraphError, "not an AMD code object"),
    ],
)
def test_mistakes(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    "name", ["", "k()", "k; int x", "k\n", "k\n#error", 'k"', "k<int>>", "k<a>,<b>", "k</*>", "../k", "k" * 10_000]
)
def test_a_name_can_never_be_code(name):
    with pytest.raises(GraphError, match="kernel's name"):
        Kernel("", name, signature="")


def test_kernels_and_signatures_survive_saving():
    original = kernel("", signature=["const float* x, int2 v", PAIR, np.float16, np.dtype([("m", "f4", (2, 2))])])
    assert Signature.from_json(json.loads(json.dumps(original.signature.to_json()))) == original.signature
    assert {pickle.loads(pickle.dumps(original))} == {original}
    with pytest.raises(AttributeError, match="immutable"):
        original.name = "other"


def test_damaged_json_is_a_format_error():
    rng, outcomes = random.Random(0), set()
    junk = [None, -1, 0, 2**70, 1.5, True, "", "|O8", "<f3", "|V0", "|V99999", [], [[]], {}, {"fields": []}]
    for _ in range(1500):
        data = place = kernel("", signature=["float* x", PAIR, np.dtype([("m", "f4", 2)])]).signature.to_json()
        key = rng.randrange(3)
        while isinstance(place[key], list | dict) and rng.random() < 0.85:
            place = place[key]
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
        place[key] = rng.choice(junk)
        try:
            outcomes.add(type(Signature.from_json(data)))
        except FormatError as error:
            outcomes.add(type(error))
    assert outcomes == {Signature, FormatError}


def test_any_text_is_read_or_refused_with_a_graph_error():
    rng, read = random.Random(0), 0
    good = "namespace { __global__ void k ( const float * x , int ( * m ) [ 4 ] , std :: size_t n = 1 ) { } }".split()  # noqa: SIM905
    junk = [*good, *"<>&;#\"'\\\n", "/*", "//", "[[", 'R"(', "#if 0\n", "template", "__launch_bounds__", "é", ""]
    for _ in range(4000):
        words = list(good)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(words))
            words[at : at + rng.randrange(3)] = [rng.choice(junk)]
        for signature in (None, " ".join(words[6:-4])):
            with contextlib.suppress(GraphError):
                found = Kernel(" ".join(words), "k", signature=signature).signature
                assert Signature.from_json(found.to_json()) == found
                read += 1
    assert 500 < read < 7500


@pytest.mark.parametrize("piece", ["(", "{", "/*", '"\\', 'R"(', "a::", "[[", "namespace a {", "int*", "<", "()"])
def test_reading_is_linear_on_awkward_text(piece):
    start = time.thread_time()
    for source in (piece * 20_000, f"__global__ void k({piece * 20_000}) {{}}"):
        with contextlib.suppress(GraphError):
            Kernel(source, "k")
    assert time.thread_time() - start < 2
