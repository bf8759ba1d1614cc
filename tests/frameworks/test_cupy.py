"""`graphed` with CuPy, on an NVIDIA GPU."""

import gc

import pytest

import hipgraphs as hg

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error::hipgraphs.CaptureWarning")]
CALLS = 6
same = cupy.testing.assert_array_equal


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
    assert (step.hits, variant.copied) == (CALLS - 3, {})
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
    assert step.hits


def test_what_was_touched_stays_alive_and_temporaries_are_the_graphs_own():
    table = {"w": ramp(5)}
    step = hg.graphed(lambda x: (x * 2 + table["w"]) * 3)
    for n in range(3):
        step(ramp(n))
    table.clear()
    gc.collect()
    junk = [cupy.zeros(64, "f4") for _ in range(32)]
    same(step(ramp(1)), (ramp(1) * 2 + ramp(5)) * 3)
    assert not any(array.any() for array in junk)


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


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * float(x.sum()),
        lambda x: x[x > 3],
        lambda x: x + cupy.array([1.0]),
        lambda x: x + cupy.random.rand(64),
    ],
)
def test_a_failure_names_its_line_and_leaves_all_usable(function):
    step = hg.graphed(function)
    step(ramp(0))
    with pytest.raises(hg.CaptureError, match=r"test_cupy.py:\d+ in <lambda> cannot be captured"):
        step(ramp(0))
    step = hg.graphed(cupy.negative)
    for n in range(CALLS):
        same(step(ramp(n)), -ramp(n))


def test_python_state_that_changes_is_an_error():
    gains = iter(range(100))
    step = hg.graphed(lambda x: x * next(gains))
    with pytest.raises(hg.CaptureError, match="another number on each call"):
        for n in range(CALLS):
            same(step(ramp(0)), ramp(0) * n)
