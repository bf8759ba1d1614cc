"""A graph is replayed only while all that its call read is unchanged."""

import abc
import collections
import contextlib
import contextvars
import cProfile
import dataclasses
import enum
import functools
import io
import itertools
import logging
import math
import os
import random
import subprocess
import sys
import threading
import time
import types
import typing
import warnings

import numpy as np
import pytest

import hipgraphs as hg
from hipgraphs.frameworks.guards import steps
from hipgraphs.frameworks.guards.state import State
from tests.frameworks.programs import Box, beside_eager, calls, network, nn, randn, torch

pytestmark = pytest.mark.usefixtures("device")
GAIN = 2.0
CHANGES, UNREAD, HARMLESS, UNGUARDABLE = {}, {}, {}, {}


def among(table):
    return lambda case: table.setdefault(case.__name__, case)


class Slotted:
    __slots__ = ("gain",)


class Mode(enum.Enum):
    ONE, TWO = 1, 2


@dataclasses.dataclass
class Settings:
    gain: float = 2.0


def setter(owner, name):
    return functools.partial(setattr, owner, name)


# Each gives a function that multiplies by some state, and a function that sets that state.
@among(CHANGES)
def a_global():
    return lambda x: x * GAIN, functools.partial(globals().__setitem__, "GAIN")


@among(CHANGES)
def a_closure():
    gain = None

    def change(value):
        nonlocal gain
        gain = value

    return lambda x: sum(x * gain for _ in range(1)), change


@among(CHANGES)
def an_attribute_of_a_module():
    module = types.ModuleType("settings")
    return lambda x: x * module.gain, setter(module, "gain")


@among(CHANGES)
def a_class_attribute():
    base = type("Base", (), {})
    box = type("Child", (base,), {})()
    return lambda x: x * box.gain, setter(base, "gain")


@among(CHANGES)
def an_attribute_that_comes_and_goes():
    box = type("Box", (), {"gain": 2.0})()
    return lambda x: x * box.gain, lambda value: vars(box).clear() if value == 2 else setattr(box, "gain", value)


@among(CHANGES)
def a_slot():
    box = Slotted()
    return lambda x: x * box.gain, setter(box, "gain")


@among(CHANGES)
def a_property():
    box = type("Box", (), {"gain": property(lambda self: self._gain)})()
    return lambda x: x * box.gain, setter(box, "_gain")


@among(CHANGES)
def a_computed_name():
    box, number = Box(), 7
    return lambda x: x * getattr(box, f"gain{number}"), setter(box, "gain7")


@among(CHANGES)
def a_name_in_a_variable():
    box, names = Box(), ["gain"]
    return lambda x: x * sum(getattr(box, name, 0) for name in names), setter(box, "gain")


@among(CHANGES)
def all_attributes():
    box = Box()
    return lambda x: x * sum(vars(box).values()), setter(box, "gain")


@among(CHANGES)
def a_dataclass_as_a_dict():
    settings = Settings()
    return lambda x: x * sum(dataclasses.asdict(settings).values()), setter(settings, "gain")


@among(CHANGES)
def the_text_of_a_namespace():
    space = types.SimpleNamespace()
    return lambda x: x * float(repr(space)[-4:-1]), setter(space, "gain")


@among(CHANGES)
def a_format_string():
    box = Box()
    return lambda x: x * float("{0.gain}".format(box)), setter(box, "gain")  # noqa: UP030, UP032


@among(CHANGES)
def an_item():
    table = {"inner": [{}]}
    return lambda x: x * table["inner"][0].get("gain", 1), functools.partial(table["inner"][0].__setitem__, "gain")


@among(CHANGES)
def a_set_and_a_deque():
    members, queue = set(), collections.deque(maxlen=1)

    def change(value):
        members.clear()
        members.add(value)
        queue.append(value)

    return lambda x: x * math.sqrt(max(members) * queue[0]), change


@among(CHANGES)
def the_order_of_a_dict():
    table = collections.OrderedDict.fromkeys((2.0, 3.0))
    return lambda x: x * next(iter(table)), functools.partial(table.move_to_end, last=False)


@among(CHANGES)
def a_default_argument():
    def scaled(x, gain=None):
        return x * gain

    return lambda x: scaled(x), lambda value: setattr(scaled, "__defaults__", (value,))


@among(CHANGES)
def a_patched_method():
    kind, methods = type("Box", (), {}), {2.0: lambda self, x: x * 2, 3.0: lambda self, x: x * 3}
    box = kind()
    return lambda x: box(x), lambda value: setattr(kind, "__call__", methods[value])


@among(CHANGES)
def a_partial():
    scaled = functools.partial(torch.mul, other=None)
    return scaled, functools.partial(scaled.keywords.__setitem__, "other")


@among(CHANGES)
def a_member_of_an_enum():
    box = Box()
    return lambda x: x * (2 if box.mode is Mode.ONE else 3), lambda value: setattr(box, "mode", Mode(value - 1))


@among(CHANGES)
def a_numpy_array():
    array = np.zeros(3)
    return lambda x: x * np.mean(array).item(), array.fill


@among(CHANGES)
def a_thread_local():
    local = threading.local()
    return lambda x: x * local.gain, setter(local, "gain")


@among(CHANGES)
def a_context_variable():
    variable = contextvars.ContextVar("gain")
    return lambda x: x * variable.get(), variable.set


@among(CHANGES)
def the_environment():
    return lambda x: x * float(os.environ["TEST_GAIN"]), lambda value: os.environ.update(TEST_GAIN=str(value))


@among(CHANGES)
def a_cached_lookup():
    box = Box()
    lookup = functools.lru_cache(lambda name: box.gain)
    return lambda x: x * lookup("gain"), lambda value: (setattr(box, "gain", value), lookup.cache_clear())


@among(CHANGES)
def a_hook():
    layer, handles = nn.Identity(), []

    def change(value):
        while handles:
            handles.pop().remove()
        handles.extend([layer.register_forward_hook(lambda m, i, y: y * 1.5)] if value == 3 else [])

    return lambda x: layer(x * 2), change


@among(CHANGES)
def an_attribute_of_a_tensor():
    ones = randn() ** 0
    return lambda x: x * ones * ones.gain, setter(ones, "gain")


@among(CHANGES)
def a_global_flag():
    def change(value):
        torch.backends.cudnn.deterministic = value == 3

    return lambda x: x * (2 + torch.backends.cudnn.deterministic), change


@among(CHANGES)
def a_base_class():
    bases = {gain: type("Base", (), {"gain": gain}) for gain in (2.0, 3.0)}
    box = type("Derived", (bases[2.0],), {})()
    return lambda x: x * box.gain, lambda gain: setattr(type(box), "__bases__", (bases[gain],))


@among(CHANGES)
def the_name_of_a_class():
    kind = type("", (), {})
    return lambda x: x * float(kind.__name__), lambda gain: setattr(kind, "__name__", str(gain))


@among(CHANGES)
def a_slot_through_its_descriptor():
    box, slot = Slotted(), Slotted.gain
    return lambda x: x * slot.__get__(box), setter(box, "gain")


@among(CHANGES)
def a_format_that_map_calls():
    box = Box()
    return lambda x: x * float(*map("{0.gain}".format, [box])), setter(box, "gain")


@among(CHANGES)
def an_attribute_that_numpy_asks_for():
    box = Box()
    return lambda x: x * np.ndim(box), setter(box, "ndim")


@among(CHANGES)
def the_base_of_a_view():
    view = np.ones(2)[:1]
    return lambda x: x * float(view.base[1]), functools.partial(view.base.__setitem__, 1)


@among(CHANGES)
def memory_beyond_a_view():
    view, widen = np.ones(2)[:1], np.lib.stride_tricks.as_strided
    return lambda x: x * float(widen(view, (2,), (8,))[1]), functools.partial(view.base.__setitem__, 1)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_seen_and_the_old_value_finds_its_graph(name):
    function, change = CHANGES[name]()
    step = hg.graphed(function)
    for gain in (2.0, 3.0, 2.0):
        change(gain)
        captures, hits = step.captures, step.hits
        for x in [randn() for _ in range(5)]:
            torch.testing.assert_close(step(x), x * gain)
        assert step.hits > hits, step
    assert step.captures == captures, step


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_seen_after_many_hits(name):
    function, change = CHANGES[name]()
    change(2.0)
    calls(step := hg.graphed(function), 40)
    change(3.0)
    torch.testing.assert_close(step(x := randn()), x * 3.0)
    assert step.hits == 37


def test_a_miss_says_what_changed():
    model = network()
    model.config = Box(use_cache=True)
    step = hg.graphed(lambda x: model(x) if model.config.use_cache else x + 1)
    calls(step)
    model.config.use_cache = False
    step(randn())
    assert "model.config.use_cache was True, is False" in str(step)


@pytest.mark.parametrize("pair", [(0.0, -0.0), (1, True), (1, 1.0), ((1,), (1.0,)), (np.float32(1), np.float64(1))])
def test_values_that_are_equal_but_not_the_same(pair):
    def program(wrap):
        step = wrap(lambda x, value: (x + 1, repr(value)))
        return [step(randn(), value) for value in pair for _ in range(5)]

    assert beside_eager(program).hits == 4


def test_objects_that_are_one_and_objects_that_are_two():
    def function(x, a, b):
        a.gain = 3.0
        return x * b.gain

    def program(wrap):
        step, found = wrap(function), []
        for shared in [False] * 5 + [True] * 5 + [False]:
            a = Box(gain=2.0)
            found += step(randn(), a, a if shared else Box(gain=2.0)), a.gain
        return found

    assert beside_eager(program).hits == 5


@among(UNREAD)
def other_attributes():
    model = network()
    return model, lambda n: (setattr(model, "steps", n), setattr(model[0], f"note{n}", [n]))


@among(UNREAD)
def other_keys():
    state = {"gain": 2.0, "log": io.StringIO()}
    return lambda x: x * state["gain"], functools.partial(state.__setitem__, "step")


@among(UNREAD)
def a_branch_that_is_not_taken():
    box = Box(verbose=False, history=[], clock=itertools.count())

    def function(x):
        if box.verbose:
            print(box.history, next(box.clock), time.time())
        return x + 1

    return function, box.history.append


@pytest.mark.parametrize("name", UNREAD)
def test_state_that_is_never_read_does_not_matter(name):
    function, change = UNREAD[name]()
    step = hg.graphed(function)
    for number in range(8):
        change(number)
        torch.testing.assert_close(step(x := randn()), function(x))
    assert step.hits == 5, step


class Scaled(nn.Module):
    def forward(self, batch, number=None, *rest, **others):
        batch["loss"] = batch["x"] * batch.get("gain", 2)
        return batch["loss"].sin().sum()


@pytest.mark.parametrize("entry", [lambda model: model, lambda model: model.forward])
def test_arguments_and_keys_that_are_never_read_do_not_matter(entry):
    def program(wrap):
        step, found = wrap(entry(Scaled())), []
        for number in range(12):
            batch = {"x": randn(), "file": f"{number}.png", **({"gain": 3} if number > 5 else {})}
            found += step(batch, number, randn(number + 1), clock=itertools.count()), batch
        return found

    assert beside_eager(program).hits == 6


def test_a_graph_is_named_by_what_it_reads_of_its_batch():
    step = hg.graphed(lambda batch: batch["x"] * 2)
    calls(lambda x: step({"x": x, "file": "a.png"}))
    assert step.variants[0].key == "batch=(float32[4, 8])"


def passed_on(model):
    class Passing(Scaled):
        def __call__(self, batch, number):
            return super().__call__(batch) * number

    model.__class__ = Passing


def in_a_closure(model):
    model.forward = lambda batch, number: sum(batch["x"] * number for _ in range(1))


def with_a_hook(model):
    return model.register_forward_hook(lambda module, args, result: result * args[1])


def with_a_global_hook(model):
    return nn.modules.module.register_module_forward_hook(lambda module, args, result: result * args[1])


@pytest.mark.parametrize("change", [passed_on, in_a_closure, with_a_hook, with_a_global_hook])
def test_an_argument_that_comes_to_be_read(change):
    def program(wrap):
        step = wrap(model := Scaled())
        found = [step({"x": randn()}, number) for number in range(5)]
        with change(model) or contextlib.nullcontext():
            return found + [step({"x": randn()}, number // 5) for number in range(15)]

    assert beside_eager(program).hits == 8


doubled, PRELU = functools.cache(lambda n: n * 2), nn.PReLU().requires_grad_(False)
HARMLESS |= {
    "a silent logger": lambda x: (logging.getLogger(__name__).debug("%s", x), x + 1)[1],
    "a cached lookup": lambda x: x * doubled(3),
    "a constant": lambda x: x + torch.tensor([1.0] * 8, device=x.device) + torch.arange(8).to(x.device),
    "a constant that is written": lambda x: torch.tensor(1.0, device=x.device).add_(x.sum()),
    "old constructors": lambda x: torch.autograd.Variable(x)[torch.LongTensor([0, 2]).to(x.device)] * 2,
    "a list of indices": lambda x: x[[0, 2]] * 2,
    "NumPy on numbers": lambda x: x / np.sqrt(np.prod(x.shape)),
    "NumPy's errstate": lambda x: x * np.errstate(all="ignore")(np.log)(2),
    "a tensor's device and dtype": lambda x: x.masked_fill(x < 0, torch.finfo(x.dtype).min).to(x.device, torch.half),
    "a warning that was shown": lambda x: (warnings.warn("old", stacklevel=1), x + 1)[1],
    "an exception of its own": lambda x: x * getattr(nn.Identity, "gain", 2),
    "a distribution": lambda x: torch.distributions.Normal(x, 1.0, validate_args=False).log_prob(x * 2),
    "autocast": lambda x: torch.autocast(x.device.type, torch.bfloat16)(torch.mm)(x, x.T),
    "another function's parameters": lambda x: torch.func.functional_call(PRELU, {"weight": x[0, :1]}, x),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:old")
@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_things_keep_their_graph(name):
    step = beside_eager(lambda wrap: calls(wrap(HARMLESS[name])))
    assert step.hits == 3, step


def test_a_logger_that_is_turned_on_is_heard(caplog):
    logger = logging.getLogger("tests.model")
    step = hg.graphed(lambda x: (logger.info("called"), x + 1))
    calls(step)
    with caplog.at_level(logging.INFO, logger.name):
        calls(step)
    assert caplog.messages == ["called"] * 6 and step.hits == 3


UNGUARDABLE |= {
    "time.perf_counter": lambda: lambda x: x * (time.perf_counter() > 0),
    "Random": lambda: lambda x: x * (random.random() < 2),
    "RandomState": lambda: lambda x: x * (np.random.rand() < 2),
    "count": lambda c=None: functools.partial(lambda c, x: x * next(c), itertools.count()),
    "generator": lambda: functools.partial(
        lambda g, x: [x * n for n in itertools.islice(g, 1)], (n for n in range(99))
    ),
    "urandom": lambda: lambda x: x * len(list(map(os.urandom, [1]))),
    "StringIO": lambda: functools.partial(lambda file, x: x * file.write("a") * file.tell(), io.StringIO()),
    "on the host": lambda: lambda x: x * x.sum().item(),
    "host|tolist": lambda: lambda x: x * x.tolist()[0][0],
    "values from": lambda: lambda x: torch.tensor([x.sum(), x.max()], device=x.device),
    "depends on the data": lambda: lambda x: x[x > 0],
    "data_ptr": lambda: lambda x: x * (x.data_ptr() > 0),
    "cannot be guarded": lambda: functools.partial(lambda draw, x: x * draw(), np.frompyfunc(int, 0, 1)),
    "computed names": lambda: functools.partial(lambda get, x: x * get(Box(n=2), "n"), object.__getattribute__),
    "_getframe": lambda: lambda x: x * len(sys._getframe().f_code.co_name),
    "seed|lock|Generator": lambda: lambda x: (torch.manual_seed(1) and None, x + torch.rand_like(x)),
}  # fmt: skip


@pytest.mark.parametrize("reason", UNGUARDABLE)
def test_what_cannot_be_guarded_runs_as_python_and_says_where(reason):
    assert beside_eager(lambda wrap: calls(wrap(UNGUARDABLE[reason]()))).hits == 0
    with pytest.raises(hg.CaptureError, match=rf"\.py:\d+.*({reason})"):
        calls(hg.graphed(UNGUARDABLE[reason](), fallback=False))


@pytest.mark.parametrize(
    "load", [lambda path: np.memmap(path, "f4", "r")[0], lambda path: torch.from_file(path, size=1)[0]]
)
def test_each_call_reads_its_file(load, tmp_path):
    path = str(tmp_path / "gain")
    step = hg.graphed(lambda x: x * load(path))
    for gain in range(6):
        np.float32([gain]).tofile(path)
        torch.testing.assert_close(step(x := randn()), x * gain)


def test_a_setting_of_numpy_is_made_on_each_call():
    step = hg.graphed(lambda x: (np.seterr(divide="ignore") and None, x + 1))
    for _ in range(6):
        with np.errstate(divide="warn"):
            step(randn())
            assert np.geterr()["divide"] == "ignore"


@pytest.mark.parametrize("later", [np.ones(1 << 18), np.array([None])])
def test_a_host_array_is_replaced_by_one_that_cannot_be_compared(later):
    def program(wrap):
        box = Box(array=np.ones(3))
        step = wrap(lambda x: x * len(box.array))
        before, box.array = calls(step), later
        return before, calls(step)

    assert beside_eager(program).hits == 3


def test_host_arrays_that_share_memory_and_arrays_that_do_not():
    def function(x, a, b):
        a[1] = 3
        gain, a[1] = float(b[0]), 2
        return x * gain

    def program(wrap):
        step, a = wrap(function), np.full(3, 2.0)
        return [step(randn(), a, b) for b in (a[1:], a[1:].copy(), a[:2], a[1:]) for _ in range(5)]

    assert beside_eager(program).hits == 11


def guards_on_the_host(*arrays):
    """With another device than the CPU, a CPU tensor is on the host, as it is beside a GPU."""
    from hipgraphs.frameworks.pytorch.known import PyTorchKnown

    state = State(PyTorchKnown(torch.device("meta")))
    state.add_call((None, arrays, {}), "step", ())
    return state.guards([])


def test_a_host_tensor_that_shares_memory_with_numpy():
    array, other = np.ones(3), np.ones(3)
    guards = guards_on_the_host(array, torch.from_numpy(array))
    assert guards.match(None, (other, torch.from_numpy(other)), {}) == []
    call = None, (array, torch.from_numpy(other)), {}
    assert guards.miss(guards.match(*call), call).name == "args[1]"


def test_a_host_tensor_is_replaced_by_one_that_the_host_cannot_read():
    guards = guards_on_the_host(torch.ones(4)[::2][:1])
    assert guards.match(None, (torch.ones(4)[::2][:1],), {}) == []
    freed = torch.ones(1)
    freed.untyped_storage().resize_(0)
    others = {"on meta": torch.ones(1, device="meta"), "x00": torch.zeros(4)[::2][:1], "no memory": freed}
    for shown, other in others.items():
        call = None, (other,), {}
        assert shown in guards.miss(guards.match(*call), call).now


def test_an_argument_moves_from_the_host_to_the_device():
    def program(wrap):
        step, gain = wrap(lambda x, gain: x * gain), torch.tensor(2.0)
        return [step(x := randn(), gain.to(x.device) if number > 4 else gain) for number in range(10)]

    assert beside_eager(program).hits >= 4


def test_each_call_prints(capsys):
    calls(step := hg.graphed(lambda x: print("called") or x + 1))
    assert capsys.readouterr().out == "called\n" * 6 and "it calls print" in str(step)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_each_call_prints_a_tensor(mode, capsys):
    def function(x):
        with mode():
            print(x + 1)
        return x * 2

    beside_eager(lambda wrap: (calls(wrap(function)), capsys.readouterr().out))
    assert beside_eager(lambda wrap: calls(wrap(network()))).hits == 3


def test_a_refusal_lasts_only_while_its_cause_does():
    box = Box(verbose=True)

    def function(x):
        if box.verbose:
            print(x.shape)
        return x + 1

    calls(step := hg.graphed(function))
    box.verbose = False
    calls(step)
    assert step.hits == 3


def test_a_refusal_leaves_the_modes_that_pytorch_has_counted():
    def function(x):
        count = torch._C._len_torch_dispatch_stack()
        time.time()
        for at in range(count):
            torch._C._get_dispatch_stack_at(at)
        return x + 1

    assert beside_eager(lambda wrap: calls(wrap(function))).hits == 0


@pytest.mark.parametrize("read", [lambda x: x.sum().item(), torch.nonzero, str, lambda x: time.time()])
def test_the_rest_of_a_refused_call_runs_under_no_mode(read):
    def function(x):
        read(x)
        return x + 1, modes()

    def modes():
        return torch._C._len_torch_dispatch_stack()

    assert beside_eager(lambda wrap: (calls(wrap(function)), torch._C._len_torch_dispatch_stack())).hits == 0


def test_a_refusal_in_the_middle_of_a_composite_operator(device):
    """PyTorch runs Python there only the first time that a process meets an operator under a mode."""
    script = f"""if 1:
        import torch, hipgraphs as hg
        x, labels = torch.eye(4, device="{device}"), torch.ones(1, 2, dtype=torch.long, device="{device}")
        for function in (torch.linalg.inv, lambda x: torch.nn.functional.ctc_loss(x[:, None], labels, (4,), (2,))):
            step = hg.graphed(function)
            assert all(torch.equal(step(x), function(x)) for _ in range(4))
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.filterwarnings("ignore")
def test_a_call_that_traces_for_torchscript():
    beside_eager(lambda wrap: calls(wrap(lambda x: torch.jit.trace(lambda y: y * 2, x)(x))))


def test_the_annotations_of_a_class_are_guarded():
    def program(wrap):
        kind = type("Fields", (), {"__annotations__": {"a": int}})
        step = wrap(lambda x: x * len(kind.__annotations__))
        before, kind.__annotations__["b"] = calls(step), int
        return before, calls(step)

    assert beside_eager(program).hits == 6


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_fast_path_of_attention_has_a_graph(mode, device):
    def program(wrap):
        step = wrap(nn.MultiheadAttention(8, 2, batch_first=True, device=device).eval())
        with mode():
            return [step(x, x, x) for x in [randn(2, 4, 8) for _ in range(6)]]

    assert beside_eager(program).hits == 3


def test_a_profiler_and_a_tracer_are_given_back():
    def tracer(frame, event, argument):
        return None

    before, step = sys.gettrace(), hg.graphed(network())
    with cProfile.Profile() as profile:
        sys.settrace(tracer)
        calls(step)
        found = sys.gettrace()
        sys.settrace(before)
        math.factorial(3)
    assert found is tracer and step.hits == 3 and any("factorial" in str(entry.code) for entry in profile.getstats())


@pytest.mark.skipif(steps.native is None, reason="the extension is not built")
@pytest.mark.parametrize("name", CHANGES)
def test_the_extension_and_python_check_guards_alike(name):
    function, change = CHANGES[name]()
    change(2.0)
    calls(step := hg.graphed(function), 3)
    ((entry,),) = step._cache.entries.values()
    for gain in (3.0, 2.0):
        change(gain)
        call = function, (randn(),), {}
        native, python = entry.match(*call), entry.record.guards.match_in_python(*call)
        assert native == python if type(python) is int else list(map(id, native)) == list(map(id, python))


def test_an_enums_members_are_guarded_and_its_methods_followed():
    def program(wrap):
        class Size(enum.Enum):
            SMALL = Box(factor=2)

            def scaled(self, x):
                return x * self.value.factor

        step = wrap(lambda x: Size.SMALL.scaled(x))
        before, Size.SMALL.value.factor = calls(step), 3
        return before, calls(step)

    assert beside_eager(program).hits == 6


def test_what_isinstance_looks_at_is_guarded():
    def program(wrap):
        @typing.runtime_checkable
        class Resets(typing.Protocol):
            def reset(self): ...

        base, box = abc.ABCMeta("Base", (), {}), Box()
        steps = [wrap(lambda x, kind=kind: x + isinstance(box, kind)) for kind in (base, Resets)]
        before = list(map(calls, steps))
        box.reset = print
        after = list(map(calls, steps))
        base.register(Box)
        return before, after, list(map(calls, steps))

    assert beside_eager(program).hits >= 6


def test_harmless_contexts_and_questions_cost_no_graph():
    def function(x):
        with contextlib.ExitStack() as stack:
            stack.enter_context(nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH))
            return nn.functional.scaled_dot_product_attention(x, x, x) * torch.distributed.is_available()

    assert beside_eager(lambda wrap: calls(wrap(function))).hits == 3
