"""Guards that leave out unchanged dicts answer as the whole guards in Python do, however a dict is changed."""

import collections
import gc
import random
import sys
import threading
import types

import pytest

from hipgraphs.frameworks.guards import steps
from hipgraphs.frameworks.guards.known import Known
from hipgraphs.frameworks.guards.state import State

pytestmark = [
    pytest.mark.skipif(steps.native is None, reason="the extension is not built"),
    pytest.mark.skipif(sys.version_info < (3, 12), reason="Python reports changes of dicts from 3.12 on"),
]
NAMES = "gain", "hooks", "table", "layers", "weight", "other", "absent", "scale", "forward"
SETTLED, SPECIALIZED = 40, 100
SOURCE = """
GAIN = 2
def set_gain(value):
    global GAIN
    GAIN = value
"""


class Hooks(dict):
    __slots__ = ()


class OtherHooks(dict):
    __slots__ = ()


class Program:
    """A tree of layers and a namespace, with guards on all of it. The guards find each layer's weight."""

    def __init__(self):
        class Layer:
            scale = 1

            def __init__(self, depth):
                self.gain, self.weight, self.other, self.hooks = 2, types.SimpleNamespace(), Hooks(), {}
                self.table = collections.OrderedDict(a=1, b=2)
                self.layers = {name: Layer(depth - 1) for name in "ab"[:depth]}

            def forward(self, factor=1, *, shift=0):
                pass

        self.Layer, self.root, self.namespace = Layer, Layer(2), {}
        exec(SOURCE, self.namespace)
        state = State(Known())
        state.add_call((self.root, (Layer(0),), {}), "model", ())
        state.mention_all(NAMES)
        state.mention_global(self.namespace, {}, "GAIN", ())
        state.run_all()
        self.guards = state.guards([state.found[id(layer.weight)] for layer in self.layers()])
        self.argument = None
        state.release()

    def layers(self):
        found = [self.root]
        for layer in found:
            found += layer.layers.values()
        return found

    def passes(self, times=1):
        for _ in range(times):
            call = self.root, (self.argument or self.Layer(0),), {}
            native, python = self.guards.match(*call), self.guards.match_in_python(*call)
            assert native == python if type(python) is int else list(map(id, native)) == list(map(id, python))
        return type(python) is list

    @property
    def is_short(self):
        return self.guards.match.__self__.steps_to_run() < 0.8 * len(self.guards.steps)


def set_gain(layer, value):
    layer.gain = value


def with_new_attributes(layer, **changed):
    layer.__dict__ = vars(layer) | changed


# Each takes the program and one of its layers.
SEEN = {
    "a specialized assignment": lambda p, layer: set_gain(layer, 3),
    "setattr": lambda p, layer: setattr(layer, "gain", 3),
    "delattr": lambda p, layer: delattr(layer, "gain"),
    "a new attribute": lambda p, layer: setattr(layer, "absent", 3),
    "one that hides the class's": lambda p, layer: setattr(layer, "scale", 1),
    "through vars": lambda p, layer: vars(layer).update(gain=3),
    "a new __dict__": lambda p, layer: with_new_attributes(layer, gain=3),
    "a new class": lambda p, layer: setattr(layer, "__class__", type("Other", (p.Layer,), {})),
    "a dict's new class": lambda p, layer: setattr(layer.other, "__class__", OtherHooks),
    "a weight's attribute": lambda p, layer: setattr(layer.weight, "gain", 3),
    "a class attribute": lambda p, layer: setattr(p.Layer, "scale", 3),
    "a method": lambda p, layer: setattr(p.Layer, "forward", lambda self: None),
    "its code": lambda p, layer: setattr(p.Layer.forward, "__code__", set_gain.__code__),
    "its defaults": lambda p, layer: setattr(p.Layer.forward, "__defaults__", (3,)),
    "no defaults": lambda p, layer: setattr(p.Layer.forward, "__defaults__", None),
    "a keyword's default": lambda p, layer: p.Layer.forward.__kwdefaults__.update(shift=3),
    "a global": lambda p, layer: p.namespace["set_gain"](3),
    "a new item": lambda p, layer: layer.hooks.__setitem__(1, 1),
    "setdefault": lambda p, layer: layer.hooks.setdefault(1, 1),
    "an update of an empty dict": lambda p, layer: layer.hooks.update({"a": 1}),
    "an operator": lambda p, layer: layer.other.__ior__({1: 1}),
    "__init__": lambda p, layer: layer.hooks.__init__(a=1),
    "pop": lambda p, layer: layer.table.pop("a"),
    "popitem": lambda p, layer: dict.popitem(vars(layer)),
    "clear": lambda p, layer: layer.table.clear(),
    "move_to_end": lambda p, layer: layer.table.move_to_end("a"),
    "a shared dict": lambda p, layer: setattr(layer, "hooks", p.root.hooks),
    "a layer as the argument": lambda p, layer: setattr(p, "argument", p.layers()[-1]),
    "an argument with a layer's dict": lambda p, layer: setattr(p, "argument", with_hooks(p.Layer(0), layer.hooks)),
}
HARMLESS = {
    "nothing": lambda p, layer: None,
    "the same value": lambda p, layer: set_gain(layer, 2),
    "an unread attribute": lambda p, layer: setattr(layer, "unread", object()),
    "a new weight": lambda p, layer: setattr(layer, "weight", types.SimpleNamespace()),
    "an equal dict": lambda p, layer: setattr(layer, "hooks", {}),
    "an equal __dict__": lambda p, layer: with_new_attributes(layer),
    "new layers": lambda p, layer: p.root.layers.update(a=p.Layer(1)),
    "a new model": lambda p, layer: setattr(p, "root", p.Layer(2)),
    "a collection": lambda p, layer: gc.collect(0),
}


def with_hooks(layer, hooks):
    layer.hooks = hooks
    return layer


def settled():
    program = Program()
    for _ in range(SPECIALIZED):
        set_gain(program.layers()[1], 2)
        program.namespace["set_gain"](2)
    assert program.passes(SETTLED) and program.is_short
    return program


@pytest.mark.parametrize("name", SEEN | HARMLESS)
def test_each_kind_of_change_is_judged_at_once(name):
    program = settled()
    (SEEN | HARMLESS)[name](program, program.layers()[1])
    assert program.passes(SETTLED) is (name in HARMLESS)
    assert program.is_short or name in SEEN


@pytest.mark.parametrize("seed", range(40))
def test_a_change_is_seen_after_any_harmless_history(seed):
    chance, program = random.Random(seed), Program()
    for _ in range(25):
        chance.choice(list(HARMLESS.values()))(program, chance.choice(program.layers()))
        assert program.passes(chance.choice([1, 1, 3, 9, 20]))
    chance.choice(list(SEEN.values()))(program, chance.choice(program.layers()[1:]))
    assert not program.passes(10)


def test_a_dict_that_changes_on_each_call_costs_only_its_own_steps():
    program = Program()
    for number in range(SETTLED):
        program.namespace["number"] = program.root.unread = number
        assert program.passes()
    assert program.is_short
    program.namespace["GAIN"] = 3
    assert not program.passes()


def test_another_thread_may_replace_objects_during_a_match():
    program, stop, interval = settled(), threading.Event(), sys.getswitchinterval()
    state = State(Known())
    state.add_reading("a getter in Python", lambda: sum(range(50)) and stop.wait(0) and None, False)
    state.add_call((program.root, (), {}), "model", ())
    state.add_reading("another", lambda: stop.wait(1e-5) and None, False)
    state.mention_all(NAMES)
    guards = state.guards([state.found[id(program.root.layers["a"].weight)]])
    state.release()

    def replace():
        while not stop.wait(2e-3):
            program.root.layers["a"] = program.Layer(1)
            guards.match(program.root, (), {})

    (thread := threading.Thread(target=replace)).start()
    sys.setswitchinterval(1e-6)
    try:
        found = {type(guards.match(program.root, (), {})[0]) for _ in range(3000)}
    finally:
        stop.set(), thread.join(), sys.setswitchinterval(interval)
    assert found == {types.SimpleNamespace}
