"""Times the verified candidates, and picks the best."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from oxinb.activity import Report
from oxinb.advice.candidate import ORIGINAL, STAY_ON_CPU, Candidate
from oxinb.advice.fix import FLOAT16
from oxinb.advice.verification import AGREES, UNTESTED, Checked, Verifier
from oxinb.backends.directml.faults import UNFUSED
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import enter, timed
from oxinb.execution.statistics import NOISE_BAND
from oxinb.execution.timing import considerate
from oxinb.placement.findings import fallback_costs

TIMES = ("median_ms", "low_ms", "high_ms")
SPEEDUPS = ("speedup", "speedup_low", "speedup_high")
Timing = Mapping[str, Any]


def time_against(
    verifier: Verifier, baseline: Candidate, candidate: Candidate, seconds: float, report: Report
) -> Timing:
    """Two sessions at a time, so that a large model is not in GPU memory a dozen times over."""
    pair = {each._label: each for each in (baseline, candidate)}
    with verifier.engine.host.reserved(), contextlib.ExitStack() as sessions:
        try:
            engines = [
                considerate(verifier.engine_for(each.provider)).with_options(label=k) for k, each in pair.items()
            ]
            runs = [enter(e, m, verifier.fed, False, sessions) for e, m in zip(engines, pair.values(), strict=True)]
            row = timed(runs, seconds, 0, report).latency.iloc[-1]
        except OxinbError:
            return {}
    return {name: float(row[name]) for name in (*TIMES, *SPEEDUPS)}


def trouble(checked: Checked) -> tuple[float, ...]:
    """What is wrong with a placement, the worst first; less is better."""
    placement = checked.placement
    if placement is None:
        return (math.inf,)
    warnings = placement.warnings
    # A run on DirectML outranks a warning, and the float16 fix has looked at the values.
    foreseen = warnings["kind"] != UNFUSED
    if FLOAT16 in checked.candidate._costs:
        foreseen &= warnings["hazard"] != "float16-square"
    costs = fallback_costs(placement.nodes, placement.transfers)
    return (
        int(foreseen.sum()) if checked.on_directml == UNTESTED else 0,
        float(f"{costs['cost'].sum():.1e}"),
        len(costs),
        not checked.candidate.provider.fusion or UNFUSED in set(warnings["kind"]),
        placement.counts["cpu"],
    )


def choose(eligible: Mapping[str, Checked], timings: Mapping[str, Timing]) -> str:
    """`eligible` has the verified and allowed candidates by label, and the original and the CPU if they work."""
    on_directml = {label: each for label, each in eligible.items() if label != STAY_ON_CPU}
    if not on_directml:
        return STAY_ON_CPU if STAY_ON_CPU in eligible else ORIGINAL
    measured = {label: each for label, each in on_directml.items() if timings.get(label) and each.on_directml == AGREES}
    if not measured:
        # Whoever allows float16 wants it where nothing speaks against it.
        return min(on_directml, key=lambda label: _by_placement(on_directml[label]))
    fastest = max(timings[label]["speedup"] for label in measured)
    close = [label for label in measured if timings[label]["speedup"] * NOISE_BAND >= fastest]
    no_slower = [label for label in close if ORIGINAL not in measured or timings[label]["speedup"] >= 1]
    best = min(no_slower, key=lambda label: (len(measured[label].candidate._costs), *_by_placement(measured[label])))
    cpu = timings.get(STAY_ON_CPU) if STAY_ON_CPU in eligible else None
    return STAY_ON_CPU if cpu and cpu["speedup_low"] > timings[best]["speedup_high"] * NOISE_BAND else best


def _by_placement(checked: Checked) -> tuple[Any, ...]:
    candidate = checked.candidate
    return trouble(checked), FLOAT16 not in candidate._costs, len(candidate._costs), len(candidate.fixes)
