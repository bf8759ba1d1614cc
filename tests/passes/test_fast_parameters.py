"""The quick ways to set a parameter give what the careful one gives."""

import random
import weakref

import pytest

import hipgraphs as hg
from hipgraphs.extension import native
from tests.runtime.kernels import ONE, add, count, mix, put, scalars


def test_grids_and_derived_numbers(dev):
    total, y, n = dev.zeros(1, "i4"), dev.zeros(7, "f8"), hg.Param("n", 1, range=(1, 40))
    graph = hg.Graph()
    graph.memset(total, 0)
    graph.kernel(count, total, grid=((n + 7) // 8, 2, 41 - n), block=1)
    graph.kernel(scalars, y, (3 - n) // 4, n * n - 9, n, n * 2**50, True, hg.Param("f", 0.0), n + 200, **ONE)
    with graph.instantiate(dev) as exe:
        for value in (1, 8, 9, 40, 2):
            exe.launch(n=value)
            exe.launch(f=value / 2)
            assert total.numpy() == (value + 7) // 8 * 2 * (41 - value)
            assert y.numpy().tolist() == [
                (3 - value) // 4,
                value**2 - 9,
                value,
                value * 2**50,
                1,
                value / 2,
                value + 200,
            ]
        assert native is None or dev.kind == "cpu" or exe._knows("n")
        with pytest.raises(hg.GraphError, match="outside its range"):
            exe.set(n=41)
        assert exe.graph[1].op.config.grid == (1, 2, 39)


def test_numbers_that_may_not_fit_or_that_mix_parameters(dev):
    y, graph = dev.zeros(2, "i4"), hg.Graph()
    n, a, b = (hg.Param(name, 1, range=(0, 2**20)) for name in "nab")
    graph.kernel(put, y[:1], n * n, **ONE)
    graph.kernel(put, y[1:], a - b, **ONE)
    with graph.instantiate(dev) as exe:
        exe.launch(n=5, a=7)
        exe.launch(b=9)
        with pytest.raises(hg.GraphError, match="out of range for int32"):
            exe.set(n=2**20)
        assert y.numpy().tolist() == [25, -2]


def test_a_parameter_may_share_what_others_only_read(dev):
    x, other, y, z = (dev.array([value], "i4") for value in (1, 2, 0, 0))
    graph = hg.Graph()
    graph.kernel(add, y, x, x, 1, **ONE)
    graph.kernel(add, hg.Param("out", z), hg.Param("a", other), other, 1, **ONE)
    with graph.instantiate(dev) as exe:
        for _ in range(2):
            exe.launch(a=x)
            assert z.numpy() == 3
            exe.launch(a=other, out=z)
            assert z.numpy() == 4
            for racing in ({"a": y}, {"out": x}):
                with pytest.raises(hg.GraphError, match="overlaps other memory"):
                    exe.set(**racing)


def summing(out, x):
    graph = hg.Graph()
    graph.kernel(mix, hg.Param("out", out), hg.Param("x", x), hg.Param("salt", 0), **ONE, name="mix")
    return graph


def test_buffers_in_rotation_among_other_changes(dev):
    rng, expected = random.Random(0), [1, 2, 3]
    buffers = [dev.array([value], "u4") for value in expected]
    with summing(*buffers[:2]).instantiate(dev) as exe:
        out, x, salt = 0, 1, 0
        for _ in range(400):
            choice = rng.random()
            if choice < 0.02:
                exe.update(summing(*buffers[:2]))
                out, x, salt = 0, 1, 0
            elif choice < 0.04:
                exe.change("mix", block=1)
            elif choice < 0.1:
                assert exe.params == {"out": buffers[out], "x": buffers[x], "salt": salt}
            elif choice < 0.13:
                exe.set(x=buffers[x := rng.randrange(3)])
            elif choice < 0.2:
                exe.set(salt=(salt := rng.randrange(99)))
            else:
                (out, x), salt = rng.sample(range(3), 2), rng.randrange(99)
                exe.set(x=buffers[x], salt=salt, out=buffers[out])
            exe.launch()
            expected[out] = (expected[out] * 31 + expected[x] * 7 + salt) % 2**32
    assert [buffer.numpy()[0] for buffer in buffers] == expected


def test_buffers_in_rotation_can_be_closed_and_are_let_go(gpu):
    out, a, b, c = (gpu.array([value], "u4") for value in (0, 1, 2, 3))
    memory = [weakref.ref(buffer.allocation.owner) for buffer in (a, b)]
    with summing(out, c).instantiate(gpu) as exe:
        exe.launch()
        for x in (a, b) * 3 + (a,):
            exe.set(x=x)
        assert native is None or exe._knows("x")
        a.close()
        b.close()
        with pytest.raises(hg.GraphError, match="closed"):
            exe.set(x=b)
        with pytest.raises(hg.ArgumentError, match="takes a buffer"):
            exe.set(x=5)
        out.write(0)
        exe.launch()
        assert out.numpy() == 7 and exe.params["x"] is a and memory[0]() is not None
        exe.launch(x=c)
        gpu.synchronize()
        assert [ref() for ref in memory] == [None, None]
