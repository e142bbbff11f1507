"""Times the verified candidates, and picks the best."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from oxinb.advice.candidate import ORIGINAL, STAY_ON_CPU
from oxinb.advice.fix import FLOAT16
from oxinb.advice.verification import Checked, OnDevice, Verifier
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.protocol import Effect
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import LatencyRow, time_runs
from oxinb.execution.footprint import why_not_together
from oxinb.execution.statistics import NOISE_BAND
from oxinb.execution.timing import without_spinning
from oxinb.model.model import graph_of
from oxinb.placement.findings import fallback_costs


@dataclass
class Timing(LatencyRow):
    """`baseline_ms` is the median that the speed-up is over, from the same rounds."""

    baseline_ms: float = math.nan


def time_all(verifier: Verifier, tried: Mapping[str, Checked], seconds: float) -> dict[str, Timing]:
    """Against the original on DirectML; against the CPU, or else the first that works, where the original does not."""
    working = {
        label: each.candidate
        for label, each in tried.items()
        if each.on_directml == OnDevice.AGREES or label == STAY_ON_CPU
    }
    baseline = working.get(ORIGINAL) or working.get(STAY_ON_CPU) or next(iter(working.values()), None)
    timings = {}
    for label, candidate in working.items():
        # Two sessions at a time, so that a large model is not in GPU memory a dozen times over.
        with suppress(OxinbError), replace(verifier.experiment) as pair:
            models = {each._label: each for each in (baseline or candidate, candidate)}
            engines = {name: verifier.engine_for(each.provider) for name, each in models.items()}
            # The CPU keeps its spinning, as in a user's loop: waking its threads can take longer than a short call.
            engines |= {name: without_spinning(each) for name, each in engines.items() if name != STAY_ON_CPU}
            pair.one_at_a_time = bool(why_not_together(graph_of(candidate), list(engines.values())))
            ways = (verifier.as_run(each, engines[name].with_options(label=name)) for name, each in models.items())
            runs = [pair.start(*each) for each in ways]
            rows = time_runs(runs, seconds, report=pair.report).rows
            timings[label] = Timing(**vars(rows[-1]), baseline_ms=rows[0].median_ms)
    return timings


def trouble(checked: Checked) -> tuple[float, ...]:
    """What is wrong with a placement, the worst first; less is better."""
    placement = checked.placement
    if placement is None:
        return (math.inf,)
    warnings = placement.warnings
    # A run on DirectML outranks a warning, and the float16 fix has looked at the values.
    foreseen = warnings["kind"] != Effect.UNFUSED
    if FLOAT16 in checked.candidate._costs:
        foreseen &= warnings["hazard"] != "float16-square"
    costs = fallback_costs(placement.nodes, placement.transfers)
    return (
        int(foreseen.sum()) if checked.on_directml == OnDevice.UNTESTED else 0,
        float(f"{costs['cost'].sum():.1e}"),
        len(costs),
        not checked.candidate.provider.fusion or Effect.UNFUSED in set(warnings["kind"]),
        placement.counts["cpu"],
    )


def choose(eligible: Mapping[str, Checked], timings: Mapping[str, LatencyRow]) -> str:
    """`eligible` has the verified and allowed candidates by label, and the original and the CPU if they work."""
    on_directml = {label: each for label, each in eligible.items() if label != STAY_ON_CPU}
    if STAY_ON_CPU in eligible and all(each.on_directml == OnDevice.UNUSED for each in on_directml.values()):
        return STAY_ON_CPU
    if not on_directml:
        return ORIGINAL
    fewest = min(map(_unproven, on_directml.values()))
    on_directml = {label: each for label, each in on_directml.items() if _unproven(each) == fewest}
    measured = {
        label: each for label, each in on_directml.items() if label in timings and each.on_directml == OnDevice.AGREES
    }
    if not measured:
        # Whoever allows float16 wants it where nothing speaks against it.
        return min(on_directml, key=lambda label: _by_placement(on_directml[label]))
    fastest = max(timings[label].speedup for label in measured)
    close = [label for label in measured if timings[label].speedup * NOISE_BAND >= fastest]
    no_slower = [label for label in close if ORIGINAL not in measured or timings[label].speedup >= 1]
    best = min(no_slower, key=lambda label: (len(measured[label].candidate._costs), *_by_placement(measured[label])))
    cpu = timings.get(STAY_ON_CPU) if STAY_ON_CPU in eligible else None
    return STAY_ON_CPU if cpu and cpu.speedup_low > timings[best].speedup_high * NOISE_BAND else best


def _unproven(checked: Checked) -> int:
    """The faults that it is warned of, and that a run which agrees does not rule out."""
    hazards = set(checked.placement.warnings["hazard"]) if checked.placement else set()
    return sum(each.name in hazards for each in FAULTS if each.by_chance or each.on_some_inputs)


def _by_placement(checked: Checked) -> tuple[Any, ...]:
    candidate = checked.candidate
    return trouble(checked), FLOAT16 not in candidate._costs, len(candidate._costs), len(candidate.fixes)
