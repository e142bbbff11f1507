"""Picks the best of the verified candidates."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from oxinb.advice.fix import FLOAT16, RUNTIME, STEADY_SHAPES
from oxinb.advice.verification import Checked, OnDevice
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.protocol import Effect
from oxinb.execution.benchmark import LatencyRow
from oxinb.execution.statistics import NOISE_BAND
from oxinb.placement.findings import fallback_costs
from oxinb.rewrites.in_float32 import NORMS
from oxinb.runtime.providers import CPU


def trouble(checked: Checked) -> tuple[float, ...]:
    """What is wrong with a placement, the worst first; less is better."""
    placement = checked.placement
    if placement is None:
        return (math.inf,)
    warnings = placement.warnings
    # A run on DirectML outranks a warning, and so do the values that the float16 fix and the norms' cure look at.
    foreseen = (warnings["kind"] != Effect.UNFUSED) & (warnings["hazard"] != "float16-norm")
    if FLOAT16 in checked.candidate._costs:
        foreseen &= warnings["hazard"] != "float16-square"
    costs = fallback_costs(placement.nodes, placement.transfers)
    return (
        int(foreseen.sum()) - (NORMS.name in checked.candidate.fixes)
        if checked.on_directml == OnDevice.UNTESTED
        else 0,
        float(f"{costs['cost'].sum():.1e}"),
        len(costs),
        not checked.candidate.provider.fusion or Effect.UNFUSED in set(warnings["kind"]),
        placement.counts["cpu"],
    )


def choose(eligible: Sequence[Checked], timings: Mapping[Checked, LatencyRow]) -> Checked | None:
    """`eligible` are the verified and allowed candidates, with the original and the CPU if they work."""
    on_cpu = next((each for each in eligible if each.candidate.provider._kind == CPU), None)
    on_directml = [each for each in eligible if each is not on_cpu]
    if not on_directml or (on_cpu and all(each.on_directml == OnDevice.UNUSED for each in on_directml)):
        return on_cpu
    fewest = min(map(unproven, on_directml))
    on_directml = [each for each in on_directml if unproven(each) == fewest]
    measured = [each for each in on_directml if each in timings and each.on_directml == OnDevice.AGREES]
    if not measured:
        # Whoever allows float16 wants it where nothing speaks against it.
        return min(on_directml, key=_by_placement)
    fastest = max(timings[each].speedup for each in measured)
    least = max([fastest / NOISE_BAND, *(timings[each].speedup for each in measured if not each.candidate.fixes)])
    close = (each for each in measured if timings[each].speedup >= least)
    best = min(close, key=lambda each: (len(each.candidate._costs), *_by_placement(each)))
    cpu = timings.get(on_cpu) if on_cpu else None
    return on_cpu if cpu and cpu.speedup_low > timings[best].speedup_high * NOISE_BAND else best


def unproven(checked: Checked) -> int:
    """The faults that it is warned of, and that a run which agrees does not rule out."""
    hazards = set(checked.placement.warnings["hazard"]) if checked.placement else set()
    return sum(each.name in hazards for each in FAULTS if each.by_chance or each.on_some_inputs)


def _by_placement(checked: Checked) -> tuple[Any, ...]:
    """Unmeasured, only fewer fallbacks are a reason to change the runtime."""
    costs, wrong = checked.candidate._costs, trouble(checked)
    changes = FLOAT16 not in costs, len(costs), STEADY_SHAPES in costs, len(checked.candidate.fixes)
    return wrong[:3], RUNTIME in costs, wrong[3:], *changes
