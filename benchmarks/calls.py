"""What each call costs the host, in every library."""

import itertools
import sys

from benchmarks.arrays import array_rows
from benchmarks.chain import Chain
from benchmarks.measure import interleave, timed
from benchmarks.pure import first_check
from benchmarks.report import NO_WAY, OURS, Row
from benchmarks.rivals.bindings import CudaBindings, HipPython
from benchmarks.rivals.cpp import Cpp
from benchmarks.rivals.libraries import CudaCore, CuPy, PyTorch
from benchmarks.rivals.ours import Ours

RIVALS = {"cuda": (Ours, Cpp, CudaCore, CudaBindings, CuPy, PyTorch), "hip": (Ours, HipPython)}
_SETS = 200
_PATIENCE = 0.6


def call_rows(device, sizes, effort):
    """`effort` scales the number of rounds."""
    chain = Chain(device)
    with device.backend.current():
        contests = [_Contest(chain, nodes, effort) for nodes in sizes]
        works = _Contest.launch, _Contest.set_one, _Contest.set_buffer, _Contest.set_all
        works += _Contest.build, _Contest.update, _Contest.check, _Contest.instantiate
        for work, contest in itertools.product(works, contests):
            yield from work(contest)
        yield from array_rows(chain, effort)


class _Contest:
    """Every rival's executable of one size. After a row is timed, each is launched and its result checked."""

    def __init__(self, chain, nodes, effort):
        self.chain, self.nodes, self.effort = chain, nodes, effort
        self.rivals, self.absent = {}, {}
        for rival in RIVALS[chain.device.kind]:
            try:
                self.rivals[rival.name] = rival(chain, nodes)
            except (ImportError, FileNotFoundError) as error:
                print(f"{rival.name} is left out: {error}", file=sys.stderr)
                self.absent[rival.name] = "not installed"

    def _able(self, method):
        return {name: rival for name, rival in self.rivals.items() if hasattr(rival, method)}

    def _time(self, samplers, rounds):
        return interleave(samplers, rounds=max(2, int(rounds * self.effort)), warm_up=1, patience=_PATIENCE)

    def _row(self, work, timings):
        names = (rival.name for rival in RIVALS[self.chain.device.kind])
        row = Row(work, self.nodes, {name: timings.get(name, self.absent.get(name, NO_WAY)) for name in names})
        row.hold_to(HipPython.name)
        return row

    def _rounds(self, small, medium, large):
        return small if self.nodes < 1000 else medium if self.nodes < 10_000 else large

    def launch(self):
        times = self._rounds(50, 4, 1)  # few enough that no queue fills up, which would time the GPU
        samplers = {name: _per_item(rival, rival.launch, times, times) for name, rival in self.rivals.items()}
        row = self._row("launch call", self._time(samplers, self._rounds(101, 15, 9)))
        for rival in self.rivals.values():
            self.chain.check(rival)
        peers = [name for name in self.rivals if name not in (OURS, Cpp.name, HipPython.name)]
        row.hold_to(Cpp.name, 1.15 if self.nodes == 10 else None)
        if peers and self.nodes == 10:
            row.hold_to(min(peers, key=lambda name: row.cells[name].median), 1)
        yield row

    def _setting(self, work, method, values, rounds, restore, **expected):
        rivals = self._able(method)
        samplers = {name: _per_item(r, getattr(r, method), values, len(values)) for name, r in rivals.items()}
        row = self._row(work, self._time(samplers, rounds))
        for rival in rivals.values():
            self.chain.check(rival, **expected)
            if hasattr(rival, "renew"):
                rival.renew()
            elif restore:
                getattr(rival, method)(restore)
        return row

    def set_one(self):
        row = self._setting("new number for one node", "set_one", range(1, _SETS + 1), 21, range(1), b=_SETS)
        row.hold_to(Cpp.name, 2)
        yield row

    def set_buffer(self):
        row = self._setting("new buffer for one node", "set_buffer", b"\0\1" * (_SETS // 2), 21, b"\0", x=1)
        row.hold_to(Cpp.name, 2)
        yield row

    def set_all(self):
        values = range(2, 2 + self._rounds(20, 2, 1))
        rounds = self._rounds(21, 15, 5)
        row = self._setting("new number for every node", "set_all", values, rounds, None, a=values[-1])
        row.hold_to(Cpp.name, 1.2 if self.nodes >= 1000 else None)
        row.speed_up(CudaCore.name, 5 if self.nodes >= 1000 else None)
        yield row

    def build(self):
        samplers = {name: _keeping(rival.build) for name, rival in self._able("build").items()}
        timings = self._time(
            samplers | {"inferred": _keeping(self.rivals[OURS].build_inferred)}, self._rounds(31, 21, 5)
        )
        row = self._row("build and lower", timings)
        row.hold_to(CudaCore.name, 1)
        inferred = Row("the same, inferred edges", self.nodes, {OURS: timings["inferred"]})
        inferred.hold_to("explicit", 1.5 if self.nodes == 1000 else None, timings[OURS])
        if Cpp.name in timings:
            inferred.hold_to(Cpp.name, 5 if self.nodes == 1000 else None, timings[Cpp.name])
        return row, inferred

    def instantiate(self):
        if self.nodes == 1000 or self.effort < 1:
            samplers = {name: _keeping(rival.instantiate) for name, rival in self._able("instantiate").items()}
            row = self._row("build and instantiate", self._time(samplers, 11))
            row.hold_to(CudaCore.name)
            yield row

    def update(self):
        rivals, values = self._able("update"), {name: itertools.count(2) for name in self.rivals}
        samplers = {name: timed(lambda r=rival: r.update(next(values[r.name]))) for name, rival in rivals.items()}
        row = self._row("rebuild, check and update", self._time(samplers, self._rounds(31, 21, 5)))
        for name, rival in rivals.items():
            self.chain.check(rival, a=next(values[name]) - 1)
        row.hold_to(CudaCore.name, 1)
        yield row

    def check(self):
        """Against the driver's update alone, from a graph that is already built."""
        if self.nodes == 10_000 and (cpp := self.rivals.get(Cpp.name)):
            graphs = itertools.cycle([cpp.build(2), cpp.build(3)])
            samplers = {order: first_check(self.nodes, order) for order in ("same order", "another order")}
            timings = self._time(samplers | {Cpp.name: timed(lambda: cpp.update_from(next(graphs)))}, 5)
            for order in samplers:
                row = Row(f"`check_update`, {order}", self.nodes, {OURS: timings[order], Cpp.name: timings[Cpp.name]})
                row.hold_to(Cpp.name, 2.5)
                yield row


def _per_item(rival, work, argument, count):
    sample = timed(lambda: work(argument), settle=rival.wait)
    return lambda: sample() / count


def _keeping(make):
    """What is made is destroyed after the clock stops."""
    made = []
    return timed(lambda: made.append(make(1)), settle=made.clear)
