"""Every operator and function against NumPy. Many share a kernel, as a kernel is slow to compile."""

import random

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.ops.formula import Formula
from hipgraphs.ops.syntax import CASTS, REAL_FUNCTIONS, parse

NUMPY = {name: getattr(np, name) for name in ("where", "maximum", "minimum", "isnan", *REAL_FUNCTIONS)}
NUMPY |= {name: np.dtype(name).type for name in CASTS}
COMPARISONS = ["a < b", "a <= b", "a == b", "a != b", "a >= b", "a > b"]
ANY = ["a + b", "a * b", "a * b + a", "maximum(a, b)", "minimum(a, b)", "abs(a)", "where(a, b, a)", "isnan(a)"]
NUMERIC = ["a - b", "-a", "+a", "a // b", "a % b", "a ** 2", "floor(a)"]
BITWISE = ["a & b", "a | b", "a ^ b", "~a"]
EXACT = {
    "b": COMPARISONS + ANY + BITWISE,
    "i": COMPARISONS + ANY + NUMERIC + BITWISE + ["a << b", "a >> b", "a ** (b & 63)", "a > 300", "a > -1"],
    "f": COMPARISONS + ANY + NUMERIC + ["a / b", "sqrt(a)", "ceil(a)", "trunc(a)", "rint(a)", "a * 0.1 - b * b"],
}
ROUNDED = ["exp(a)", "expm1(a)", "log(a)", "log1p(a)", "sin(a)", "cos(a)", "tan(a)", "tanh(a)", "a ** b"]
needs_todays_types = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="older NumPy has other types"
)


def by_numpy(expression, operands):
    with np.errstate(all="ignore"):
        return eval(expression, dict(NUMPY), operands)


def awkward_values(dtype):
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [0.0, -0.0, 1, -1, 0.5, 2.5, -3, 2, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
        return np.array([*edges, *rng.normal(0, 5, 20)], dtype)
    info = np.iinfo(dtype)
    edges = [n for n in (0, 1, -1, 2, -2, 7, -7, info.bits - 1, info.bits, info.min, info.max) if n >= info.min]
    return np.concatenate([np.array(edges, dtype), rng.integers(info.min, info.max, 12, dtype)])


def each_against_numpy(dev, expressions, dtype, **operands):
    """Yields each expression, with what the device and NumPy make of it."""
    shape = np.broadcast_shapes(*map(np.shape, operands.values()))
    # With a wide operand, a thread has two elements, and the compiler only two copies of the expression.
    chooser = np.arange(len(expressions), dtype="i8").reshape(-1, *[1] * len(shape))
    text = "".join(f"where(n == {n}, {e}, " for n, e in enumerate(expressions)) + "False" + ")" * len(expressions)
    buffers = {name: dev.array(x) if isinstance(x, np.ndarray) else x for name, x in operands.items()}
    g, out = hg.Graph(), dev.empty((len(expressions), *shape), dtype)
    hg.ops.elementwise(g, out, text, n=dev.array(chooser), **buffers)
    g.instantiate(dev).launch()
    for expression, actual in zip(expressions, out.numpy(), strict=True):
        yield expression, actual, np.broadcast_to(by_numpy(expression, operands), shape).astype(dtype)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64"]
)
def test_every_operation_on_every_pair_of_awkward_values(dev, dtype):
    if dev.kind == "hip" and dtype not in ("int64", "float16"):
        pytest.skip("the stand-in runs the CPU's build, so two types are enough to show that hiprtc takes the source")
    values = awkward_values(dtype)
    kind = values.dtype.kind.replace("u", "i")
    expressions = EXACT[kind] + (ROUNDED if kind == "f" else [])
    if kind == "i" and np.floor(values).dtype.kind == "f":  # an older NumPy, which rounds large integers
        expressions.remove("floor(a)")
    for expression, actual, expected in each_against_numpy(dev, expressions, dtype, a=values[:, None], b=values):
        if expression in ROUNDED:
            info = np.finfo(dtype)
            np.testing.assert_allclose(actual, expected, 8 * info.eps, info.smallest_subnormal, err_msg=expression)
        else:
            np.testing.assert_array_equal(actual, expected, expression)
        if expression in ("a + b", "a * b", "-a", "abs(a)", "a // b", "a % b"):
            assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all(), expression


@needs_todays_types
@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_mixed_types_scalars_and_casts(kind):
    operands = {name: awkward_values(dtype)[:20] for name, dtype in zip("bhf", ["u1", "f2", "f4"], strict=True)}
    operands |= {"i": awkward_values("i8")[:20, None], "u": awkward_values("u8")[:20], "w": 0.1, "s": np.float64(0.1)}
    expressions = [
        "i < u", "u >= i", "i == u", "i + u", "b + 200", "b / 3", "b * h", "h * w", "h * s", "f * (1 - w)", "b * w",
        "f * sqrt(w)", "sqrt(b)", "int8(b)", "uint8(i)", "float16(i)", "float16(f * s)", "bool(f)", "int32(b * -1.5)",
        "int32(-2.7)", "where(f > 0, 1, w)", "where(h, b, 2)", "True + b", "f * 2 ** -1", "(b > 9) & (f < 1)",
        "b % -7.0",
    ]  # fmt: skip
    for expression, actual, expected in each_against_numpy(hg.device(kind), expressions, "f8", **operands):
        np.testing.assert_array_equal(actual, expected, expression)


OPERANDS = {f"x_{name}": np.ones(2, name) for name in CASTS} | {"i": 1, "r": 1.0, "t": True, "s": np.float32(1)}
ARRAYS = [name for name in OPERANDS if name.startswith("x")]
SCALARS = ["i", "r", "t", "s", "1", "1.0", "(i + 1)", "(r * i)", "(i / 2)", "abs(r)", "sqrt(i)", "(-r)"]
SIGNS = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", "=="]
FUNCTIONS = ["-", "+", "~", "abs", "sqrt", "floor", "isnan", "tanh", "int16", "float16", "bool"]


def random_expression(choice, depth):
    if depth == 0:
        return choice(ARRAYS)
    array = random_expression(choice, depth - 1)
    other, third = (choice([choice(SCALARS), random_expression(choice, depth - 1)]) for _ in range(2))
    return choice([
        f"({array} {choice(SIGNS)} {other})", f"({other} {choice(SIGNS)} {array})", f"({other} ** {choice(ARRAYS)})",
        f"({choice(FUNCTIONS)}({array}))", f"maximum({other}, {third})", f"where({array}, {other}, {third})",
    ])  # fmt: skip


@needs_todays_types
def test_an_expression_has_the_type_that_numpy_gives_it_or_is_refused_as_numpy_refuses_it():
    rng = random.Random(0)
    modelled = {name: hg.placeholder(2, x.dtype) if name in ARRAYS else x for name, x in OPERANDS.items()}
    for expression in (random_expression(rng.choice, rng.randint(1, 2)) for _ in range(1500)):
        used = {name: modelled[name] for name in compile(expression, "", "eval").co_names if name in OPERANDS}
        try:
            expected = by_numpy(expression, OPERANDS).dtype
        except (TypeError, OverflowError):
            with pytest.raises(hg.GraphError):
                Formula(parse(expression), used, np.dtype("f8"))
        else:
            assert Formula(parse(expression), used, np.dtype("f8")).dtype == expected, expression
