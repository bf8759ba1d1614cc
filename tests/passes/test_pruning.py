import random

import networkx as nx
import pytest

from hipgraphs.graph.nodes import Empty
from hipgraphs.passes import pruning
from hipgraphs.passes.steps import Step


@pytest.mark.parametrize("forks_at_once", [1, 7, 8192])
def test_what_stays_is_the_transitive_reduction(forks_at_once, monkeypatch):
    monkeypatch.setattr(pruning, "_FORKS_AT_ONCE", forks_at_once)
    rng = random.Random(0)
    plan = [Step(Empty(), after=sorted(rng.sample(range(index), min(index, 4)))) for index in range(150)]

    def edges(steps):
        return {(source, target) for target, step in enumerate(steps) for source in step.after}

    assert edges(pruning.without_redundant_edges(plan)) == set(nx.transitive_reduction(nx.DiGraph(edges(plan))).edges)
