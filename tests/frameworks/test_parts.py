"""Where a call cannot be one graph, its largest parts are; and where nothing can help, little is spent."""

import copy
import gc
import itertools

import pytest

import hipgraphs as hg
from hipgraphs.frameworks import cache
from tests.frameworks.programs import Box, beside_eager, calls, network, nn, randn, torch

pytestmark = pytest.mark.usefixtures("device")


class Block(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.one, self.two, self.between, self.log = network(), network(), between, []

    def forward(self, x, t=1.0):
        return self.two(self.between(self, self.one(x), t))


BETWEEN = {
    "on the host": lambda block, x, t: x * (x.sum().item() > 0),
    "t was": lambda block, x, t: x * t,
    "log was": lambda block, x, t: block.log.append(x.sum()) or x * len(block.log),
}


@pytest.mark.parametrize("reason", BETWEEN)
@pytest.mark.parametrize("in_a_function", [False, True])
def test_the_modules_around_what_cannot_be_a_graph_are_graphs(reason, in_a_function):
    def program(wrap):
        block = Block(BETWEEN[reason])
        step = wrap((lambda x, t: block(x, t) + 1) if in_a_function else block)
        found = [step(randn(), n / 7 if reason == "t was" else 1.0) for n in range(20)]
        assert not any("_compiled_call_impl" in vars(module) for module in block.modules())
        return found, block.log

    step = beside_eager(program)
    assert step.hits >= 8 and len(step.graphs) == 2 and reason in str(step), step


def test_the_report_shows_the_tree_the_line_and_the_advice():
    model = nn.Sequential(network(), Block(BETWEEN["on the host"]), nn.Sequential(nn.Tanh()))
    calls(step := hg.graphed(model), 12)
    lines = str(step)[str(step).index("graphed(") :].splitlines()
    assert "test_parts.py" in lines[1] and "on the host" in lines[1] and "To make it whole" in lines[2]
    assert [line for line in lines if "model" in line] == [
        "model.0",
        "model.1",
        "  model.1.one",
        "  model.1.two",
        "model.2",
    ]
    assert "too small" in lines[-1]


def test_the_plain_module_stays_plain_and_a_replaced_part_is_used():
    block = Block(BETWEEN["on the host"])
    calls(step := hg.graphed(block), 8)
    hits = sum(variant.hits for variant in step.variants)
    calls(block)
    assert sum(variant.hits for variant in step.variants) == hits
    block.one = network()
    twin = copy.deepcopy(block)
    for x in [randn() for _ in range(30)]:
        torch.testing.assert_close(step(x), twin(x))
    assert len(step.graphs) == 2


@pytest.mark.parametrize(("lengths", "most_records"), [(range(1, 2000), 0), ([n // 2 + 1 for n in range(600)], 25)])
def test_shapes_that_never_come_back_cost_little(lengths, most_records, monkeypatch):
    records = itertools.count()
    monkeypatch.setattr(cache, "record", lambda *a, record=cache.record: (next(records), record(*a))[1])
    step, sizes = hg.graphed(nn.Sequential(network(), network())), []
    for number, length in enumerate(lengths):
        step(randn(length, 8))
        if number in (len(lengths) * 3 // 4, len(lengths) - 1):
            gc.collect()
            sizes.append(len(gc.get_objects()))
    assert next(records) <= most_records and not step.graphs and sizes[1] < sizes[0] + 1000


def test_shapes_that_take_turns_get_their_graphs():
    step = hg.graphed(network())
    for _, length in itertools.product(range(12), range(1, 21)):
        hits = step.hits
        step(randn(length, 8))
    assert step.hits == hits + 1 and len(step.graphs) == 20


def test_without_a_fallback_state_that_keeps_changing_is_an_error():
    with pytest.raises(hg.CaptureError, match=r"model.log was a list of 1"):
        calls(hg.graphed(Block(BETWEEN["log was"]), fallback=False), 12)


class Layers(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layers = nn.ModuleList(layer(number) for number in range(6))

    def forward(self, x, state):
        for layer in self.layers:
            x = layer(x, state)
        return x * (x.sum().item() * 0 + 1)


class Remembering(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.number, self.gain, self.inner = number, 1.0, network()

    def forward(self, x, state):
        if state is not None:
            state.past[self.number] = torch.cat([state.past[self.number], x])
            x = state.past[self.number].mean(0) + x
        return self.inner(x) * self.gain


def test_one_layer_is_recorded_to_learn_that_all_have_a_growing_cache(monkeypatch):
    recorded, record = [], cache.record
    monkeypatch.setattr(cache, "record", lambda *given: recorded.append(given[2]) or record(*given))

    def program(wrap):
        step, state = wrap(Layers(Remembering)), Box(past=[randn() for _ in range(6)])
        return [step(randn(), state) for _ in range(24)]

    step = beside_eager(program)
    assert [name for name in recorded if name[-1].isdigit()] == ["model.layers.0"]
    assert len(step.variants) == 6 and all(variant.hits > 8 for variant in step.variants)


def test_a_layer_whose_own_state_changes_costs_the_others_no_graph():
    def program(wrap):
        step = wrap(Layers(Remembering))
        return [setattr(step.layers[0], "gain", 1 + n / 99) or step(randn(), None) for n in range(24)]

    assert "model.layers.1, and 4 like it\n  graph for" in str(beside_eager(program))
