"""`advise`: finds changes that help a model on DirectML, and proves them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from oxinb.activity import Report, progress
from oxinb.advice import ranking
from oxinb.advice.candidate import ORIGINAL, STAY_ON_CPU, Candidate
from oxinb.advice.fix import COSTS
from oxinb.advice.reference import reference_of
from oxinb.advice.result import BEST, NOT_ALLOWED, REJECTED, VERIFIED, Advice
from oxinb.advice.search import Search
from oxinb.advice.verification import AGREES, Checked, Verifier
from oxinb.backends.devices import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import check_amounts
from oxinb.execution.workload import working_trials
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model, ModelLike, load
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU, DIRECTML, Provider, ProviderLike, labelled
from oxinb.wording import listing, quoted


def advise(
    model: ModelLike,
    *,
    allow: Collection[str] = (),
    provider: ProviderLike = DIRECTML,
    inputs: Given = None,
    shapes: Shapes | None = None,
    keep_dynamic: Collection[str] = (),
    seconds: float = 1,
    tolerance: float | None = None,
    trials: int = 3,
    seed: int = 0,
) -> Advice:
    """Try the fixes that fit the model, check each by placement, outputs and latency, and pick the best.

    allow: which of "pin", "float16" and "narrow" may enter `best`. They cost generality or precision.
    keep_dynamic: dimensions that pinning leaves alone, by name, or as "x[0]" for one that has none.
    seconds: of timing for each candidate. The rest is as for `compare`. The model is not changed.
    """
    check_amounts(seconds=seconds, tolerance=tolerance or 0)
    model = load(model)
    allow = _among("allow", allow, COSTS)
    keep = _among("keep_dynamic", keep_dynamic, _dynamic_dimensions(model))
    (chosen,) = labelled([provider])
    if chosen._kind != DIRECTML or chosen.pin or chosen.target:
        raise OxinbError(
            "advise() needs a DirectML provider with no target, and not pinned. To pin, pass allow=('pin',)."
        )
    fed = working_trials(model._copy, inputs, shapes, seed, trials)
    with progress() as report:
        report("Running the original", 0)
        (engine,) = engines_for([chosen])
        reference = reference_of(Engine(engine.host, Provider(CPU)), model, fed)
        verifier = Verifier(model, engine, fed[0], reference, tolerance)
        original = Candidate(
            model, replace(chosen, label=""), device_id=engine.adapter.device_id if engine.adapter else 0
        )
        tried = _labelled(Search(verifier, original, keep, report).run(allow))
        timed = bool(engine.adapter and not engine.adapter.software)
        if reference.from_cpu and (timed or tried[ORIGINAL].objection):
            tried[STAY_ON_CPU] = Checked(Candidate(model, Provider(CPU)))
        timings = time_all(verifier, tried, seconds, report) if timed else {}
    sound = {label: each for label, each in tried.items() if not each.objection}
    best = ranking.choose({k: each for k, each in sound.items() if allow.issuperset(each.candidate._costs)}, timings)
    rows = [_row(label, each, label == best, allow, timings.get(label, {})) for label, each in tried.items()]
    return Advice(
        model=model.name,
        provenance=Provenance.of([engine]),
        table=pd.DataFrame(rows),
        inputs=fed[0].table,
        before=tried[ORIGINAL].placement,
        after=tried[best].placement,
        _reference="the CPU" if reference.from_cpu else "ONNX's reference evaluator",
        _examples=len(reference.examples),
        _absence=engine.fell_back or "",
        _candidates={label: each.candidate for label, each in (sound | {best: tried[best]}).items()},
    )


def time_all(
    verifier: Verifier, tried: Mapping[str, Checked], seconds: float, report: Report
) -> dict[str, ranking.Timing]:
    """Against the original on DirectML; against the CPU, or else the first that works, where the original does not."""
    working = {
        label: each.candidate for label, each in tried.items() if each.on_directml == AGREES or label == STAY_ON_CPU
    }
    baseline = working.get(ORIGINAL) or working.get(STAY_ON_CPU) or next(iter(working.values()), None)
    if baseline is None:
        return {}
    return {label: ranking.time_against(verifier, baseline, each, seconds, report) for label, each in working.items()}


def _among(argument: str, given: Collection[str], known: Collection[str]) -> frozenset[str]:
    names = frozenset([given] if isinstance(given, str) else given or ())
    if unknown := sorted(names.difference(known)):
        raise OxinbError(f"{argument} has {quoted(unknown)}; it can have {quoted(known)}.")
    return names


def _dynamic_dimensions(model: Model) -> list[str]:
    axes = ((name, *each) for name, declared in model._copy.inputs.items() for each in enumerate(declared.dims or ()))
    return list(dict.fromkeys(dim or f"{name}[{axis}]" for name, axis, dim in axes if not isinstance(dim, int)))


def _labelled(tried: list[Checked]) -> dict[str, Checked]:
    labels: dict[str, Checked] = {}
    for each in tried:
        label = each.candidate._label
        labels[label if label not in labels else f"{label} #{len(labels)}"] = each
    return labels


def _row(label: str, checked: Checked, best: bool, allow: frozenset[str], timing: ranking.Timing) -> dict[str, Any]:
    candidate, placement = checked.candidate, checked.placement
    forbidden = [each for each in candidate._costs if each not in allow]
    status = REJECTED if checked.objection else NOT_ALLOWED if forbidden else VERIFIED
    needs = f"It needs allow={tuple(candidate._costs)!r}." if forbidden else ""
    return {
        "candidate": label,
        "status": BEST if best else status,
        "why": checked.objection or needs,
        "costs": listing(candidate._costs) if candidate._costs else "",
        "cpu_nodes": placement.counts[CPU] if placement else math.nan,
        "fallbacks": placement.causes["nodes"].sum() if placement else math.nan,
        "warnings": len(placement.warnings) if placement else math.nan,
        "cpu_error": checked.cpu.error,
        "directml": checked.on_directml,
        "directml_error": checked.directml.error,
        "top1": checked.cpu.top1 if math.isnan(checked.directml.top1) else checked.directml.top1,
        **{name: timing.get(name, math.nan) for name in (*ranking.TIMES, *ranking.SPEEDUPS)},
        "changes": " ".join(candidate.changes),
    }
