"""Picks the best of the candidates that work."""

import math
from collections.abc import Sequence
from typing import Any

from oxinb.advice.goal import Goal, gpu_mb
from oxinb.advice.move import FLOAT16, QUANTISED, RUNTIME, STEADY_SHAPES
from oxinb.advice.trial import OnDevice, Trial
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.protocol import Effect
from oxinb.execution.statistics import NOISE_BAND
from oxinb.model.model import graph_of
from oxinb.placement.findings import fallback_costs
from oxinb.placement.hazards import ON_LARGE_VALUES
from oxinb.rewrites.in_float32 import NORMS
from oxinb.runtime.session import plain_form_note

_AS_SMALL = 1.01  # within this of the least memory, speed and placement decide


def choose(eligible: Sequence[Trial], goal: Goal = Goal.SPEED) -> Trial | None:
    """`eligible` are the candidates that work and are allowed, with the original and the CPU if they do."""
    on_cpu = next((each for each in eligible if each.stays_on_cpu), None)
    on_directml = [each for each in eligible if each is not on_cpu]
    if not on_directml or (on_cpu and all(each.on_directml == OnDevice.UNUSED for each in on_directml)):
        return on_cpu
    fewest = min(map(unproven, on_directml))
    on_directml = [each for each in on_directml if unproven(each) == fewest]
    if goal is Goal.MEMORY:
        on_cpu, on_directml = None, _smallest(on_directml)
    if not (measured := [each for each in on_directml if each.timing]):
        return min(on_directml, key=_by_placement)
    unchanged = (each.ms for each in measured if not each.candidate.fixes)
    slowest = min([min(each.ms for each in measured) * NOISE_BAND, *unchanged])
    best = min((each for each in measured if each.ms <= slowest), key=lambda e: (len(e.permissions), *_by_placement(e)))
    assert best.timing
    return on_cpu if on_cpu and on_cpu.timing and on_cpu.timing.high_ms * NOISE_BAND < best.timing.low_ms else best


def _smallest(trials: Sequence[Trial]) -> list[Trial]:
    """Those with the least memory. Where DirectML did not run them, a foreseen fault outweighs any size."""
    doubts = {each: _trouble(each)[0] if each.on_directml is OnDevice.UNTESTED else 0 for each in trials}
    sound = [each for each in trials if doubts[each] == min(doubts.values())]
    sized = [each for each in sound if gpu_mb(each) > 0] or sound
    least = min(map(Goal.MEMORY.cost, sized))
    return [each for each in sized if Goal.MEMORY.cost(each) <= least * _AS_SMALL]


def unproven(trial: Trial) -> int:
    """Count the faults that it is warned of, and that a run which agrees does not rule out."""
    doubted = {each.name for each in FAULTS if each.by_chance or each.on_some_inputs}
    original = trial
    while original.parent:
        original = original.parent
    if trial.candidate.provider.max_length and original.on_directml is OnDevice.DIFFERS:
        # Fixed shapes leave the arithmetic as it was, so such a fault has only stayed under the tolerance.
        doubted |= original.hazards & {each.name for each in FAULTS if each.cure} - set(ON_LARGE_VALUES)
    return len(doubted & trial.hazards)


def _trouble(trial: Trial) -> tuple[float, ...]:
    """Say what is wrong with its placement, the worst first; less is better."""
    placement = trial.placement
    if placement is None:
        return (math.inf,)
    warnings = placement.warnings
    # A run on DirectML outranks a warning, and so do the values that a move has measured.
    foreseen = (warnings["kind"] != Effect.UNFUSED) & ~warnings["hazard"].isin(ON_LARGE_VALUES)
    if FLOAT16 in trial.permissions:
        foreseen &= warnings["hazard"] != "float16-square"
    costs = fallback_costs(placement.nodes, placement.transfers)
    leans_on_failing_cpu = bool(placement.counts["cpu"] and plain_form_note(graph_of(trial.candidate)))
    doubts = int(foreseen.sum()) + leans_on_failing_cpu - (NORMS.name in trial.candidate.fixes)
    return (
        doubts if trial.on_directml == OnDevice.UNTESTED else 0,
        float(f"{costs['cost'].sum():.1e}"),
        len(costs),
        not trial.candidate.provider.fusion or Effect.UNFUSED in set(warnings["kind"]),
        placement.counts["cpu"],
    )


def _by_placement(trial: Trial) -> tuple[Any, ...]:
    """Rank without times. Whoever allows fewer bits wants them, and only fewer fallbacks justify another runtime."""
    needs, wrong = trial.permissions, _trouble(trial)
    changes = FLOAT16 not in needs, len(needs), STEADY_SHAPES in needs, len(trial.candidate.fixes)
    quantised_mb = float(f"{trial.file_mb:.1e}") if needs & QUANTISED else math.inf
    return wrong[:3], RUNTIME in needs, wrong[3:4], quantised_mb, wrong[4:], *changes
