"""Picks the best of the candidates that work."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oxinb.advice.goal import Goal, gpu_mb
from oxinb.advice.move import FLOAT16, QUANTISED, RUNTIME, STEADY_SHAPES
from oxinb.advice.moves.registry import MOVES
from oxinb.advice.trial import OnDevice, Trial
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.protocol import Effect
from oxinb.execution.statistics import NOISE_BAND
from oxinb.model.model import graph_of
from oxinb.placement.hazards import ON_LARGE_VALUES
from oxinb.runtime.session import plain_form_note

_AS_SMALL = 1.01  # within this of the least memory, speed and placement decide
_PROVEN_CURES = frozenset(move.name for move in MOVES if move.proves_fault)


def choose(eligible: Sequence[Trial], goal: Goal = Goal.SPEED) -> Trial | None:
    """Pick the best of the trials that work and are allowed, which may include the original and the CPU.

    Times that differ by less than the noise count as equal; then fewer permissions and a better placement decide.
    """
    on_cpu = next((trial for trial in eligible if trial.stays_on_cpu), None)
    on_directml = [trial for trial in eligible if trial is not on_cpu]
    if not on_directml or (on_cpu and all(trial.on_directml == OnDevice.UNUSED for trial in on_directml)):
        return on_cpu
    fewest = min(map(_unrefuted_warnings, on_directml))
    on_directml = [trial for trial in on_directml if _unrefuted_warnings(trial) == fewest]
    if goal is Goal.MEMORY:
        on_cpu, on_directml = None, _smallest(on_directml)
    if not (measured := [trial for trial in on_directml if trial.timing]):
        return min(on_directml, key=_rank_by_placement)
    original_ms = (trial.ms for trial in measured if not trial.candidate.fixes)
    slowest_tie_ms = min([min(trial.ms for trial in measured) * NOISE_BAND, *original_ms])
    fastest = (trial for trial in measured if trial.ms <= slowest_tie_ms)
    best = min(fastest, key=lambda trial: (len(trial.permissions), *_rank_by_placement(trial)))
    assert best.timing
    return on_cpu if on_cpu and on_cpu.timing and on_cpu.timing.high_ms * NOISE_BAND < best.timing.low_ms else best


def _smallest(trials: Sequence[Trial]) -> list[Trial]:
    """Keep the trials with the least memory. Where DirectML did not run them, a foreseen fault outweighs any size."""
    warnings = {
        trial: _placement_problems(trial)[0] if trial.on_directml is OnDevice.UNTESTED else 0 for trial in trials
    }
    safest = [trial for trial in trials if warnings[trial] == min(warnings.values())]
    comparable = [trial for trial in safest if gpu_mb(trial) > 0] or safest
    least = min(map(Goal.MEMORY.cost, comparable))
    return [trial for trial in comparable if Goal.MEMORY.cost(trial) <= least * _AS_SMALL]


def _unrefuted_warnings(trial: Trial) -> int:
    """Count the faults that it is warned of, and that a run which agrees does not rule out."""
    doubted = {fault.name for fault in FAULTS if fault.by_chance or fault.on_some_inputs}
    original = trial
    while original.parent:
        original = original.parent
    if trial.candidate.provider.max_length and original.on_directml is OnDevice.DIFFERS:
        # Fixed shapes leave the arithmetic as it was, so such a fault has only stayed under the tolerance.
        doubted |= original.hazards & {fault.name for fault in FAULTS if fault.cure} - ON_LARGE_VALUES
    return len(doubted & trial.hazards)


def _placement_problems(trial: Trial) -> tuple[float, ...]:
    """Score what is wrong with a trial's placement, the worst kind first. Less is better.

    The kinds: foreseen faults, the cost of its fallbacks, their number, a lack of fusion, and CPU nodes.
    """
    if trial.placement is None:
        return (math.inf,)
    # A run on DirectML outranks a warning, and so do the values that a move has measured.
    foreseen = sum(kind != Effect.UNFUSED and name not in ON_LARGE_VALUES for name, kind in trial.warnings)
    leans_on_failing_cpu = bool(trial.cpu_nodes and plain_form_note(graph_of(trial.candidate)))
    doubts = foreseen + leans_on_failing_cpu - len(_PROVEN_CURES.intersection(trial.candidate.fixes))
    return (
        doubts if trial.on_directml == OnDevice.UNTESTED else 0,
        float(f"{np.nansum(trial.fallback_costs):.1e}"),
        len(trial.fallback_costs),
        not trial.candidate.provider.fusion or any(kind == Effect.UNFUSED for _, kind in trial.warnings),
        trial.cpu_nodes,
    )


def _rank_by_placement(trial: Trial) -> tuple[Any, ...]:
    """Return a sort key that needs no times; less is better.

    Whoever allows fewer bits wants them, and only fewer faults or fallbacks justify another runtime.
    """
    needs, problems = trial.permissions, _placement_problems(trial)
    faults_and_fallbacks, unfused, cpu_nodes = problems[:3], problems[3:4], problems[4:]
    changes = FLOAT16 not in needs, len(needs), STEADY_SHAPES in needs, len(trial.candidate.fixes)
    quantised_mb = float(f"{trial.file_mb:.1e}") if needs & QUANTISED else math.inf
    return faults_and_fallbacks, RUNTIME in needs, unfused, quantised_mb, cpu_nodes, *changes
