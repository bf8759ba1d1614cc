"""`graphed` with CuPy, on an NVIDIA GPU."""

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.frameworks.graphs import runner

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error::hipgraphs.CaptureWarning")]
CALLS = 6
same = cupy.testing.assert_array_equal


@pytest.fixture(autouse=True)
def tuned_at_once(monkeypatch):
    monkeypatch.setattr(runner, "HOT", 1)


def ramp(start, size=64):
    return cupy.arange(start, start + size, dtype="f4")


def test_results_stay_valid_and_are_rebound():
    def function(x, y):
        z = cupy.sin(x) * y[::-1] + 1
        return {"z": z, "rows": z.reshape(8, 8).T, "sum": z.sum()}

    step, inputs = hg.graphed(function), [(ramp(n), ramp(2 * n)[::-1]) for n in range(CALLS)]
    for given, found in [(given, step(*given)) for given in inputs]:
        for name, expected in function(*given).items():
            same(found[name], expected)
    (variant,) = step.variants
    assert (step.hits, variant.copied) == (CALLS - 3, {}), step
    assert (variant.graph[0].origin.file, variant.graph[0].origin.line) == (
        __file__,
        function.__code__.co_firstlineno + 1,
    )


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("check", [False, True])
def test_effects_happen_once_on_the_callers_stream(raw, check):
    bump = cupy.RawKernel('extern "C" __global__ void bump(float* y) { y[threadIdx.x] += 1; }', "bump")

    def function(x):
        bump((1,), (64,), (total,)) if raw else cupy.add(total, 1, out=total)
        x *= 2
        return x + total

    with cupy.cuda.Stream(non_blocking=True):
        total, step = cupy.zeros(64, "f4"), hg.graphed(function, check=check)
        for count in range(1, CALLS):
            same(step(x := ramp(count)), 2 * ramp(count) + count)
            same(x, 2 * ramp(count))
    assert step.hits, step


def test_state_is_guarded_and_temporaries_are_the_graphs_own():
    table = {"w": ramp(5), "gain": 3}
    step = hg.graphed(lambda x: table.update(last=(x * 2 + table["w"]) * table["gain"]))
    kept = []
    for n in range(20):
        table |= {"w": ramp(n // 4), "gain": n // 10}
        junk = [cupy.zeros(64, "f4") for _ in range(32)]
        step(ramp(n))
        kept.append(table["last"])
        assert not any(array.any() for array in junk)
    same(cupy.stack(kept), cupy.stack([(ramp(n) * 2 + ramp(n // 4)) * (n // 10) for n in range(20)]))
    assert step.hits >= 8, step


def test_a_transform_outlives_its_plans_place_in_the_cache():
    step = hg.graphed(lambda x: abs(cupy.fft.rfft(x)))
    for n in range(CALLS):
        same(step(ramp(n)), abs(cupy.fft.rfft(ramp(n))))
        if step.graphs:
            cupy.fft.config.get_plan_cache().clear()


def test_a_generator_draws_the_numbers_of_eager():
    def draws(wrap):
        generator = cupy.random.default_rng(1)
        step = wrap(lambda x: x + generator.random(64, dtype="f4"))
        return cupy.stack([step(ramp(0)) for _ in range(CALLS)])

    same(draws(hg.graphed), draws(lambda function: function))


def on_the_default_stream(x):
    with cupy.cuda.Stream.null:
        return x * 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * float(x.sum()),
        lambda x: x[x > 3],
        lambda x: x + cupy.array([1.0]),
        lambda x: x + (cupy.random.rand(64) < 2),
        lambda x: x + (np.random.rand() < 2),
        lambda x: cupy.asarray(x.get()),
        lambda x: x + cupy.fromfile(__file__, "u1", 1),
        on_the_default_stream,
    ],
)
def test_what_no_graph_can_do_runs_as_python_with_its_effects_once(function):
    total, state = cupy.zeros(64, "f4"), {"flag": False}

    def counted(x):
        state["flag"] = not state["flag"]
        cupy.add(total, 1, out=total)
        return function(x)

    step = hg.graphed(counted)
    for n in range(1, 12):
        same(step(ramp(n)), function(ramp(n)))
        assert (total[0], state["flag"]) == (n, bool(n % 2))
    assert not step.hits
    step = hg.graphed(cupy.negative)
    for n in range(CALLS):
        same(step(ramp(n)), -ramp(n))
    assert step.hits, step


@pytest.mark.parametrize(
    "function",
    [
        lambda x: cupy.where(x > 3, cupy.exp(-x), 0).astype(cupy.float64).mean(axis=0),
        lambda x: cupy.concatenate([cupy.roll(x, 1), cupy.zeros_like(x), cupy.arange(4, dtype="f4")]).cumsum(),
        lambda x: cupy.linalg.norm(cupy.clip(x.reshape(8, 8).T, 0, 9).copy(), axis=1) / cupy.sqrt(cupy.max(x)),
        cupy.ElementwiseKernel("T x", "T y", "y = x * x", "squared"),
    ],
)
def test_ordinary_functions_have_graphs(function):
    step = hg.graphed(function)
    for n in range(CALLS):
        same(step(ramp(n)), function(ramp(n)))
    assert step.hits == 3, step


def test_a_capture_that_fails_names_its_line():
    def function(x):
        y = x + 1
        return y * float(y.sum())

    step = hg.graphed(function)
    for n in range(CALLS):
        same(step(ramp(n)), function(ramp(n)))
    line = function.__code__.co_firstlineno + 2
    assert f"at test_cupy.py:{line} in function: it could not be captured" in str(step)
