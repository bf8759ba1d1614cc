"""No sequence of calls makes an executable differ from a fresh one, or from the CPU device."""

import contextlib

import attrs
import hypothesis.strategies as st
import pytest
from hypothesis import settings
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import hipgraphs as hg
from hipgraphs.graph.nodes import Empty
from hipgraphs.memory.allocation import Allocation
from hipgraphs.testing.arena import ARENA_BYTES, arena_on, first_difference
from hipgraphs.testing.building import build, node_name
from hipgraphs.testing.generation import Generator, holders_of, seeded
from hipgraphs.testing.mutation import mutated, mutations_for, retuned, settable_steps
from hipgraphs.testing.plans import FIELDS
from hipgraphs.testing.trial import run_once, runnable_dialect
from tests.differential.witnesses import plan, step

SEEDS = st.integers(0, 2**32)
CAN_BE_DISABLED = ("kernel", "memset", "memcpy")


def with_params(op, name):
    if not name or op.kind != "kernel" or name == "wipe" or not op.operands:
        return op
    return op.changed(out=hg.Param(f"out_{name}", op.operands[0]), salt=hg.Param(f"salt_{name}", op.operands[3]))


@attrs.define
class Model:
    """What an executable should be running: a plan, and the steps that have been changed since."""

    plan: object
    patches: dict = attrs.field(factory=dict)
    scratch: Allocation = attrs.field()

    @scratch.default
    def _scratch(self):
        return Allocation.modelled(self.plan.scratch * ARENA_BYTES, origin="scratch") if self.plan.scratch else None

    def op(self, arena, where, level, step):
        graph = build(self.plan.with_level(where, level.with_step(step)), arena, self.scratch)
        return with_params(graph.op_at(graph.find(node_name(step.slot))), node_name(step.slot))

    def graph(self, arena, blanked=()):
        graph = build(self.plan, arena, self.scratch)
        ops = {path: with_params(op, node.name) for path, node, op in graph.walk() if not op.bodies}
        ops |= {graph.find(node_name(slot)): self.op(arena, *patch) for slot, patch in self.patches.items()}
        ops |= {graph.find(name): Empty() for name in blanked}
        return hg.Graph.from_snapshot(graph.replaced(ops))


class Machine(RuleBasedStateMachine):
    def __init__(self, device, seen):
        super().__init__()
        self.arena, self.dialect, self.seen = arena_on(device), runnable_dialect(device), seen
        self.executable, self.disabled, self.launches = None, set(), 0

    def source(self, seed):
        source = Generator(seeded(seed, 0), self.dialect, max_nodes=8)
        source.used = max(step.slot for step in self.model.plan.all_steps()) if self.executable else 0
        return source

    @initialize(seed=SEEDS)
    def instantiate(self, seed):
        self.start(seed)

    def start(self, seed):
        self.model = Model(self.source(seed).plan(["kernel", "kernel"]))
        self.executable = self.model.graph(self.arena).instantiate(self.arena.device)

    def pick(self, source, kinds=FIELDS):
        found = [entry for entry in settable_steps(self.model.plan, self.dialect) if entry[2].kind in kinds]
        entry = source.pick(found or [None])
        return entry and self.model.patches.get(entry[2].slot, entry)

    @rule(seed=SEEDS, field=st.sampled_from(["salt", "memory"]))
    def rebind(self, seed, field):
        source = self.source(seed)
        entry = self.pick(source, ["kernel"])
        if entry and entry[2].function != "nothing":
            where, level, step = entry
            step = retuned(source, step, field)
            param = self.model.op(self.arena, where, level, step).operands[0 if field == "memory" else 3]
            self.executable.launch(**{param.name: param.value})
            self.model.patches[step.slot] = where, level, step
            self.launches += 1
            self.seen.add(f"rebind {field}")

    @rule(seed=SEEDS)
    def change(self, seed):
        source = self.source(seed)
        if entry := self.pick(source):
            where, level, step = entry
            in_body = "conditional" in holders_of(self.model.plan, where)
            step = retuned(source, step, source.pick(FIELDS[step.kind]), in_body)
            try:
                self.executable.change(
                    node_name(step.slot), **self.model.op(self.arena, where, level, step).arguments()
                )
            except hg.UpdateError:
                self.seen.add("refused change")
            else:
                self.model.patches[step.slot] = where, level, step
                self.seen.add("change")

    @rule(seed=SEEDS)
    def toggle(self, seed):
        if entry := self.pick(self.source(seed), CAN_BE_DISABLED):
            name = node_name(entry[2].slot)
            (self.executable.enable if name in self.disabled else self.executable.disable)(name)
            self.disabled ^= {name}
            self.seen.add("disable")

    @rule(seed=SEEDS, how=st.sampled_from(["update", "become"]))
    def replace(self, seed, how):
        source, plan = self.source(seed), self.model.plan
        for _ in range(1 + source.draw(2)):
            plan = mutated(source, source.pick(mutations_for(self.dialect)), plan)
        model = Model(plan)
        graph = model.graph(self.arena)
        try:
            result = getattr(self.executable, how)(graph)
        except hg.UpdateError:
            assert how == "update"
            self.seen.add("refused update")
            return
        self.seen.add("update" if how == "update" else f"become by {result.method}")
        names = {n.name for _, n, op in graph.snapshot().walk() if n.name and op.kind in CAN_BE_DISABLED}
        now = {name for name in names if not self.executable.is_enabled(name)}
        # Only a disabled node that has gone can hand its state to another.
        assert self.disabled & names <= now and len(now) <= len(self.disabled)
        self.model, self.disabled = model, now

    @invariant()
    def runs_like_a_fresh_executable(self):
        """Kernels add to what they find, so a launch that an earlier rule made is counted too."""
        self.executable.launch()
        found, launches, self.launches = self.arena.collect(), self.launches + 1, 0
        cpu = arena_on(hg.device("cpu"))
        for arena, blanked, disabled in ((self.arena, (), self.disabled), (cpu, self.disabled, ())):
            with self.model.graph(arena, blanked).instantiate(arena.device) as fresh:
                fresh.disable(*disabled)
                for _ in range(launches):
                    fresh.launch()
                assert first_difference(found, arena.collect()) is None, (arena.device, self.model)

    def teardown(self):
        if self.executable:
            self.executable.close()
        with contextlib.suppress(hg.DeviceError):  # a fault has been raised already, with the steps that led to it
            self.arena.collect()


@pytest.mark.filterwarnings("error::hipgraphs.DriverWarning")
def test_no_sequence_makes_an_executable_differ_from_a_fresh_one(dev, effort):
    run_sequences(dev, effort)


def test_the_same_holds_under_the_rules_of_cuda_alone(effort):
    run_sequences(hg.device("cpu", driver="cuda"), effort)


def run_sequences(dev, effort, machine=Machine):
    seen = set()
    options = settings(max_examples=15 * effort, stateful_step_count=20)
    run_state_machine_as_test(lambda: machine(dev, seen), settings=options)
    assert seen >= {"rebind salt", "rebind memory", "change", "disable", "update", "refused update"}
    assert seen >= {"become by patch", "become by instantiate"}


SWITCH_FAILED_ON = {
    "a cooperative kernel": plan(
        step("kernel", cooperative=True, grid=4),
        step("kernel"),
        step("memset", memory="pooled", element=2),
        edges=[(1, 2), (1, 3), (2, 3)],
    ),
    "a memset between kernels": plan(
        step("kernel", memory="pitched"),
        step("memset", memory="pinned"),
        step("kernel"),
        step("kernel", memory="pinned"),
        edges=[(1, 2), (2, 3), (2, 4), (1, 4, "programmatic-at-launch")],
    ),
}


@pytest.mark.parametrize("slot", [1, 2, 3])
@pytest.mark.parametrize("graph", SWITCH_FAILED_ON)
def test_any_node_can_be_disabled_where_nvidias_own_switch_fails(dev, graph, slot):
    model, name = Model(SWITCH_FAILED_ON[graph]), node_name(slot)
    arena, cpu = arena_on(dev), arena_on(hg.device("cpu"))
    with model.graph(arena).instantiate(dev) as executable:
        for switch, blanked in ((executable.disable, [name]), (executable.enable, [])):
            switch(name)
            executable.launch()
            assert first_difference(arena.collect(), run_once(model.graph(cpu, blanked).snapshot(), cpu)) is None
