"""A graph from the DOT file that cuGraphDebugDotPrint, cudaGraphDebugDotPrint or hipGraphDebugDotPrint wrote."""

from __future__ import annotations

import re
import reprlib
from collections import Counter
from itertools import pairwise
from typing import Any

import attrs
import numpy as np

from hipgraphs.errors import FormatError
from hipgraphs.formats.dump_labels import Label
from hipgraphs.formats.dump_nodes import NodeReader
from hipgraphs.formats.dump_syntax import Cluster, clusters_of, is_from_hip
from hipgraphs.formats.json_text import within
from hipgraphs.formats.limits import check_expansion, check_nesting
from hipgraphs.graph.bulk import grouped
from hipgraphs.graph.nodes import Child, Conditional
from hipgraphs.graph.op import Op
from hipgraphs.graph.snapshot import Snapshot, assemble
from hipgraphs.memory.allocation import Allocation
from hipgraphs.memory.buffer import Buffer

_BODY = re.compile(r"\bgraph_([0-9]++)\b")
_UNSEEN_STATE = Buffer(Allocation(1 << 57, 4, "device", origin="condition"), 0, (1,), np.dtype("u4"))


def from_dump(text: str) -> Snapshot:
    clusters = clusters_of(text)
    reader = _DumpReader(clusters, is_from_hip(text))
    graph = reader.graph(next(iter(clusters)), 0)
    for number in clusters.keys() - reader.graphs.keys():
        raise FormatError(f"no node of the dump holds graph_{number}")
    check_expansion(graph)
    return attrs.evolve(graph, unknowns=tuple(reader.nodes.unknowns))


class _DumpReader:
    def __init__(self, clusters: dict[str, Cluster], hip: bool) -> None:
        self.graphs: dict[str, Snapshot] = {}
        self._clusters = clusters
        self._hip = hip
        self._labels = {key: [*map(Label, cluster.nodes.values())] for key, cluster in clusters.items()}
        with within("an allocation node"):
            self.nodes = NodeReader((label for labels in self._labels.values() for label in labels), hip=hip)
        self.nodes.note("edge kinds, which no dump shows: CUDA refuses to swap a programmatic edge and a default one")
        self.nodes.note("the device of the graph and of its memory")

    def graph(self, number: str, depth: int) -> Snapshot:
        if number not in self.graphs:
            check_nesting(depth)
            if number not in self._clusters:
                raise FormatError(f"a node holds graph_{number[:20]}, which is not in the dump")
            cluster, labels = self._clusters[number], self._labels[number]
            ops = [self._op(name, label, depth) for name, label in zip(cluster.nodes, labels, strict=True)]
            with within(f"graph_{number[:20]}"):
                edges = self._edges(cluster)
                graph = assemble(ops, [None] * len(ops), edges, exit_order=self._exit_order(labels, edges))
            check_nesting(depth + graph.depth)
            self.graphs[number] = graph
        return self.graphs[number]

    def _op(self, name: str, label: Label, depth: int) -> Op:
        if child := re.fullmatch(r"graph_([0-9]++)\w*+", label.kind):
            return Child(self.graph(child[1], depth + 1))
        holds = _BODY.findall(label.text) if label.kind == "CONDITIONAL" else ()
        bodies = [self.graph(number, depth + 1) for number in holds]
        with within(f"the node {reprlib.repr(name)}"):
            if label.kind != "CONDITIONAL":
                return self.nodes.op(label)
            mode: Any = label.fields()["Conditional Type"][0].lower()
            return Conditional.make(mode, _UNSEEN_STATE, bodies)

    def _edges(self, cluster: Cluster) -> list[tuple[int, int]]:
        """Both drivers list edges by source. Only CUDA's verbose form adds each one's position at its target."""
        index = {name: position for position, name in enumerate(cluster.nodes)}
        edges = [(index[edge.source], index[edge.target]) for edge in cluster.edges]
        positions = [edge.position for edge in cluster.edges if edge.position is not None]
        if len(positions) == len(edges):
            return in_both_orders(edges, positions, len(index))
        if max(Counter(target for _, target in edges).values()) > 1:
            fix = "" if self._hip else "; a verbose dump shows this"
            self.nodes.note(f"the order of dependencies, by which CUDA pairs nodes{fix}")
        return edges

    def _exit_order(self, labels: list[Label], edges: list[tuple[int, int]]) -> list[int] | None:
        exits = sorted(set(range(len(labels))).difference(source for source, _ in edges))
        visits = {index: visit for index in exits if (visit := labels[index].visit) is not None}
        if len(visits) == len(exits):
            return sorted(exits, key=visits.__getitem__, reverse=True)
        if len(exits) > 1 and not self._hip:
            self.nodes.note("the order of the exit nodes, by which CUDA pairs nodes; a verbose dump shows this")
        return None


def in_both_orders(edges: list[tuple[int, int]], positions: list[int], count: int) -> list[tuple[int, int]]:
    """An order of insertion that keeps each node's dependencies, and if possible its successors, as the dump has."""
    by_position = sorted(range(len(edges)), key=lambda edge: (edges[edge][1], positions[edge]))
    into = grouped(count, (edges[edge][1] for edge in by_position), by_position)
    out_of = grouped(count, (source for source, _ in edges), range(len(edges)))
    rank = {edge: place for place, edge in enumerate(by_position)}
    if all(rank[a] < rank[b] for group in out_of for a, b in pairwise(group)):
        return [edges[edge] for edge in by_position]
    constraints = [pair for group in into + out_of for pair in pairwise(group)]
    later = grouped(len(edges), (a for a, _ in constraints), (b for _, b in constraints))
    waiting = Counter(b for _, b in constraints)
    order = [edge for edge in by_position if not waiting[edge]]
    for edge in order:
        for other in later[edge]:
            waiting[other] -= 1
            if not waiting[other]:
                order.append(other)
    return [edges[edge] for edge in (order if len(order) == len(edges) else by_position)]
