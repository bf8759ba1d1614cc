"""Choosing what to rebind and how many lanes to use, from what is proven, tried and measured."""

from __future__ import annotations

from typing import NamedTuple

from hipgraphs.frameworks.capture import Call, Capture, Region
from hipgraphs.frameworks.pointers import pointers_to
from hipgraphs.frameworks.replay import Replay
from hipgraphs.frameworks.trial import Trial
from hipgraphs.frameworks.turns import turns_on
from hipgraphs.frameworks.wiring import shape_of, wired

_FEW_LANES = 4
_FASTER = 0.995
_MUCH_SHORTER = 0.8


class Tuned(NamedTuple):
    replay: Replay
    copied: dict[Region, str]
    lanes_note: str


def tuned(capture: Capture, first: Capture, call: Call, plain: Replay, lanes: int) -> Tuned:
    regions = [*capture.inputs, *capture.outputs]
    twins = zip(regions, [*first.inputs, *first.outputs], strict=True)
    found = {region: pointers_to(region, capture, twin, first) for region, twin in twins}
    copied = {region: why for region, why in found.items() if isinstance(why, str)}
    if not capture.repeatable:
        wide = wired(capture, {}, lanes)
        if shape_of(wide)[0] < _MUCH_SHORTER * shape_of(plain.graph)[0]:
            return Tuned(Replay(capture, wide), copied, "not timed, since a launch cannot be undone")
        return Tuned(plain, copied, "little is known to be independent")
    try:
        rebound = {region: words for region, words in found.items() if not isinstance(words, str)}
        return _tried(capture, first, Trial(capture, call, plain), plain, rebound, copied, lanes)
    except capture.library.out_of_memory:
        why = "there was no memory for a trial"
        return Tuned(plain, dict.fromkeys(regions, why), why)


def _tried(
    capture: Capture,
    first: Capture,
    trial: Trial,
    plain: Replay,
    rebound: dict[Region, list[int]],
    copied: dict[Region, str],
    lanes: int,
) -> Tuned:
    def give_up(regions: list[Region], why: str) -> None:
        for region in regions:
            del rebound[region]
            copied[region] = why

    def bound(regions: list[Region]) -> Replay:
        return Replay(capture, wired(capture, {region: rebound[region] for region in regions}), regions)

    exact = trial.agrees(plain, ())
    if not exact:
        give_up(list(rebound), "the results differ from run to run, so no trial could show that rebinding is right")
    give_up(
        [r for r in rebound if rebound[r] and not trial.can_poison(r)], "it was all zeros, so a trial shows nothing"
    )
    chain = bound(list(rebound)) if rebound else plain
    if rebound and not trial.agrees(chain, list(rebound)):
        why = "a trial with it rebound gave other results"
        give_up([region for region in rebound if not trial.agrees(bound([region]), [region])], why)
        if not trial.agrees(chain := bound(list(rebound)), list(rebound)):
            give_up(list(rebound), why)
            chain = plain

    rivals, note = [chain], "no operators are known to be independent" if lanes > 1 else "as asked"
    spare = (first, turns_on(capture.library.device).workspace) if exact else None
    widest = shape_of(plain.graph)[1]
    for count in sorted({lanes, min(lanes, _FEW_LANES)} - {1}):
        graph = wired(capture, rebound, count, spare)
        if (width := shape_of(graph)[1]) > widest:
            widest, wide = width, Replay(capture, graph, list(rebound))
            if exact and not trial.agrees(wide, list(rebound)):
                rivals, note = [chain], "a trial with lanes gave other results"
                break
            rivals.append(wide)
    if len(rivals) > 1:
        times = trial.microseconds(rivals)
        best = min(range(1, len(rivals)), key=times.__getitem__)
        note = f"{times[best]:,.0f} us with lanes, {times[0]:,.0f} us as a chain"
        chain = rivals[best] if times[best] < _FASTER * times[0] else chain
    chain.exact = exact
    return Tuned(chain, copied, note)
