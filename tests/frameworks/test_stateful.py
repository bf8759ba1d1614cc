"""Random programs, with random changes of Python state between their calls, beside eager."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import hipgraphs as hg
from tests.frameworks.programs import Box, close, network, nn, randn, torch

STATEMENTS = [
    "x = x * GAIN",
    "x = x + box.bias",
    "x = model(x)",
    "x = x.tanh() if box.flag else x.sin()",
    "x = x * table['gain']",
    "x = x + sum(items)",
    "x = x * float(array[0])",
    "x = x * getattr(box, 'extra', 1.0)",
    "x = box.scaled(x)",
    "box.hidden = x = x + 0.5 * box.hidden.detach()",
    "box.total.add_(x.detach())",
    "x = x + box.total[1]",
    "box.flag = not box.flag",
    "table['last'] = x",
    "x = torch.nn.functional.dropout(x, box.rate)",
    "box.count += 1",
    "x = x * (x.sum().item() > -99)",
    "y = x[1:].cos(); x = torch.cat([x[:1], y]); table['view'] = y.detach().T",
]
CHANGES = [
    "GAIN = value",
    "box.bias = randn()",
    "box.bias.mul_(value)",
    "box.bias = randn(8) if value > 1 else box.total",
    "box.total = randn(8, 4).T",
    "box.flag = value > 1",
    "box.rate = value / 4",
    "box.extra = value",
    "vars(box).pop('extra', None)",
    "box = Kind(**vars(box))",
    "Kind.scaled = lambda self, x, gain=value: x * gain",
    "table['gain'] = value",
    "items.append(value) if len(items) < 3 else items.clear()",
    "array[0] = value",
    "model[0].weight = torch.nn.Parameter(randn(8, 8) / 3)",
    "model[0].weight.data = randn(8, 8) / 3",
    "model[1] = torch.nn.LeakyReLU(value)",
    "model.requires_grad_(value > 1)",
    "model[2].register_forward_hook(lambda module, inputs, y, gain=value: y.tanh() * gain)",
]


class World:
    def __init__(self, statements, wrap):
        torch.manual_seed(0)
        kind = type("Kind", (Box,), {"scaled": lambda self, x: x})
        box = kind(bias=randn(), hidden=randn(), total=randn(), flag=True, rate=0.0, count=0)
        self.names = {
            "torch": torch,
            "randn": randn,
            "Kind": kind,
            "box": box,
            "model": network(nn.Tanh(), learns=True),
        }
        self.names |= {"GAIN": 1.0, "table": {"gain": 1.0}, "items": [], "array": np.ones(1)}
        exec("def function(x):\n" + "".join(f"    {line}\n" for line in statements) + "    return x * 1", self.names)
        self.function, self.kept = wrap(self.names["function"]), []

    def call(self, seed, grad):
        torch.manual_seed(seed)
        self.names["model"].zero_grad()
        with torch.set_grad_enabled(grad):
            result = self.function(randn())
        if result.requires_grad:
            result.sum().backward()
        box, gradients = self.names["box"], [p.grad for p in self.names["model"].parameters()]
        self.kept.append((result, box.hidden, dict(self.names["table"]), gradients))
        return self.kept[-1], vars(box)


class Machine(RuleBasedStateMachine):
    hits = 0

    @initialize(statements=st.lists(st.sampled_from(STATEMENTS), min_size=1, max_size=5))
    def write(self, statements):
        self.worlds = World(statements, hg.graphed), World(statements, lambda function: function)

    @rule(
        change=st.sampled_from(CHANGES),
        value=st.sampled_from([0.5, 1.0, 2.0]),
        count=st.sampled_from([0, 1, 2, 3, 4, 5, 16]),  # guards take a shortcut after a dozen
        grad=st.booleans(),
    )
    def change_and_call(self, change, value, count, grad):
        for world in self.worlds:
            torch.manual_seed(1)
            world.names["value"] = value
            exec(change, world.names)
        for seed in range(count):
            close(*(world.call(seed, grad) for world in self.worlds))

    def teardown(self):
        if hasattr(self, "worlds"):
            close(*(world.kept for world in self.worlds))
            Machine.hits += self.worlds[0].function.hits
            assert "could not be" not in str(self.worlds[0].function)


@pytest.mark.timeout(600)
def test_graphed_is_eager(device):
    Machine.hits = 0
    run_state_machine_as_test(
        Machine, settings=settings(max_examples=60 if device == "cpu" else 15, stateful_step_count=10)
    )
    assert Machine.hits > 50
