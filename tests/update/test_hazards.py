import random

import pytest

import hipgraphs as hg
from hipgraphs.update.profiles import PROFILES, RULES
from tests.update import shapes
from tests.update.shapes import INTS, OTHER, PINNED, build, fill, numbered

SIX = {"hip", "hip-6.3", "hip-6.4"}
RELEASED = SIX | {"hip-7.2"}
HIP = RELEASED | {"hip-dev"}
PAGEABLE, MANAGED = (hg.placeholder(1024, "i4", space=space) for space in ("pageable", "managed"))
FAR = hg.placeholder(1024, "i4", device=1)
PITCHED = hg.placeholder((4, 20), "i4", pitched=True)


def one(method, *args, **options):
    graph = hg.Graph()
    (fill if method == "kernel" else getattr(hg.Graph, method))(graph, *args, name="node", **options)
    return graph


def fill_then_copy(value, dst):
    graph = one("kernel", value)
    graph.memcpy(dst, INTS)
    return graph


UPDATES = {
    "hip.rewired": (build(4, [(0, 1), (1, 2), (1, 3)]), build(4, [(0, 1), (1, 2), (2, 3)]), RELEASED),
    "hip.partial-write": (fill_then_copy(1, PINNED), fill_then_copy(2, OTHER), HIP),
    "hip.child-stale": (one("child", one("kernel", 1)), one("child", one("kernel", 2)), RELEASED),
    "hip.child-crash": (one("child", build(1, [])), one("child", build(2, [])), SIX),
    "hip.copy-form-mixed": (one("memcpy", OTHER, INTS), one("memcpy", OTHER, INTS, width=4, height=2), RELEASED),
    "hip.copy-skipped": (one("memcpy", PAGEABLE, INTS), one("memcpy", PINNED, INTS), {"hip", "hip-7.2"}),
    "hip.copy-moved": (one("memcpy", PINNED, INTS), one("memcpy", PINNED, FAR), {"hip", "hip-7.2"}),
    "hip.copy-within-pageable": (one("memcpy", PAGEABLE, PINNED), one("memcpy", PAGEABLE[:512], PAGEABLE[512:]), SIX),
    "hip.memset-overrun": (one("memset", PITCHED[:, :16], 0), one("memset", PITCHED, 0), RELEASED),
    "hip.cooperative-ignored": (one("kernel"), one("kernel", cooperative=True), RELEASED),
    "hip.alloc-ignored": (one("alloc", 16), one("alloc", 32), HIP),
    "cuda.cluster": (one("kernel", grid=2), one("kernel", grid=2, cluster=2), {"cuda"}),
    "cuda.copy-to-pageable": (one("memcpy", PINNED, MANAGED), one("memcpy", PAGEABLE, MANAGED), {"cuda"}),
    "cuda.body-pageable": (*(one("if_", OTHER[0], one("memcpy", dst, INTS)) for dst in (PINNED, PAGEABLE)), {"cuda"}),
}
CHANGES = {
    "hip.copy-skipped": (one("memcpy", PAGEABLE, INTS), {"dst": PINNED}, {"hip", "hip-7.2"}),
    "hip.copy-within-pageable": (one("memcpy", PAGEABLE[:512], PINNED[:512]), {"src": PAGEABLE[512:]}, SIX),
    "hip.cooperative-ignored": (one("kernel"), {"cooperative": True}, RELEASED),
    "cuda.setter-attributes": (one("kernel"), {"priority": 1}, {"cuda"}),
}
WITNESSED = ("cuda.cluster-dropped", "cuda.nested-updatable", "cuda.body-graph-launch")  # in tests/differential


def drivers_with(rule, verdicts):
    found = {driver for driver, verdict in verdicts.items() if rule in [hazard.rule.id for hazard in verdict.hazards]}
    assert all(not verdicts[driver].safe and f"Hazard {rule}" in str(verdicts[driver]) for driver in found)
    return found


@pytest.mark.parametrize("rule", UPDATES)
def test_each_hazard_of_an_update_fires_on_exactly_its_drivers(rule):
    old, new, drivers = UPDATES[rule]
    assert drivers_with(rule, hg.check_all(old, new)) == drivers


@pytest.mark.parametrize("rule", CHANGES)
def test_each_hazard_of_a_change_fires_on_exactly_its_drivers(rule):
    graph, changes, drivers = CHANGES[rule]
    verdicts = {driver: hg.check_change(graph, "node", driver=driver, **changes) for driver in PROFILES}
    assert drivers_with(rule, verdicts) == drivers


def test_every_hazard_has_a_case_here():
    assert {rule.id for rule in RULES if rule.code is None} == {*UPDATES, *CHANGES, *WITNESSED}


def test_a_refusal_with_nothing_changed_before_it_does_no_damage():
    verdict = hg.check_update(fill_then_copy(1, PINNED), fill_then_copy(1, OTHER), "hip")
    assert (verdict.code, verdict.hazards) == (hg.UpdateResult.PARAMETERS_CHANGED, ())


def test_new_arguments_on_the_same_wiring_raise_no_alarm():
    for seed in range(30):
        shape = shapes.random_edges(random.Random(seed), seed)
        old, new = build(*shape, rng=random.Random(seed)), build(*shape, numbered, rng=random.Random(seed))
        old.child(build(*shape)), new.child(build(*shape))
        assert hg.check_all(old, new).safe


def test_the_same_edges_in_another_order_are_not_called_rewired():
    old, new = build(3, [(0, 2), (1, 2)]), build(3, [(1, 2), (0, 2)], numbered)
    assert hg.check_update(old, new, "hip").safe


@pytest.mark.parametrize("driver", PROFILES)
def test_a_plain_change_is_safe_and_leaves_the_graph_alone(driver):
    graph = one("kernel", 1)
    assert hg.check_change(graph, graph["node"], driver=driver, value=2, out=OTHER, grid=8).safe
    assert graph["node"].op.operands == (INTS, 1)


def test_a_refused_change_names_the_node_and_the_field():
    graph = one("memset", INTS, 0, width=4, height=2)
    verdict = hg.check_change(graph, "node", driver="cuda", height=3)
    assert (verdict.code, verdict.node) == (hg.UpdateResult.PARAMETERS_CHANGED, graph["node"])
    assert verdict.refusal.changes == (("height", 2, 3),)


@pytest.mark.parametrize(("node", "changes", "message"), [("other", {}, "no node"), ("node", {"size": 1}, "no field")])
def test_a_change_must_name_a_node_and_a_field(node, changes, message):
    with pytest.raises(hg.GraphError, match=message):
        hg.check_change(one("kernel"), node, **changes)


def test_cudas_setter_refuses_a_copy_of_scratch_memory_in_a_child_and_not_outside():
    graph, child, source = hg.Graph(), hg.Graph(), hg.placeholder(8)
    scratch = graph.alloc(8)
    child.memcpy(scratch, source, name="inside")
    graph.child(child)
    graph.memcpy(scratch, source, name="outside")
    graph.free(scratch)
    codes = [hg.check_change(graph, name, driver="cuda", width=4).code for name in ("inside", "outside")]
    assert codes == [hg.UpdateResult.NOT_SUPPORTED, hg.UpdateResult.SUCCESS]


@pytest.mark.filterwarnings("error")
def test_every_cuda_rule_has_a_version_that_is_known_to_be_measured():
    (version,) = {driver for rule in RULES if rule.id.startswith("cuda.") for driver in rule.drivers}
    assert version == "cuda-13.0" and hg.check_update(hg.Graph(), hg.Graph(), version).driver == "cuda"
