"""Turns a finished search into its result."""

import math
from collections.abc import Iterable
from dataclasses import replace

from oxinb.advice.candidate import ORIGINAL, STAY_ON_CPU
from oxinb.advice.clock import Timing
from oxinb.advice.fix import OUTPUTS, RUNTIME, SPLIT
from oxinb.advice.fixes import runtimes
from oxinb.advice.plan import Plan
from oxinb.advice.result import Advice, CandidateRow, Status
from oxinb.advice.verification import Checked, OnDevice
from oxinb.analyses.profile.result import largest_part
from oxinb.backends.registry import engines_for
from oxinb.model.model import graph_of
from oxinb.results.provenance import Provenance
from oxinb.rows import shared_fields, table_of
from oxinb.runtime.providers import CPU, DIRECTML, WINDOWSML, Provider
from oxinb.wording import listing


def advice_from(plan: Plan, name: str, cpu_fault: str, noise: str, rewritten: str, *, is_mended: bool) -> Advice:
    search, allow, best = plan.search, frozenset(plan.allow), plan.best or plan.start
    verifier, tried = search.verifier, _labelled(search.tried.values())
    (engine,), reference, metric = verifier.experiment.engines, verifier.reference, verifier.judge.metric
    rows = [_row(label, each, each is best, allow, search.timings.get(each)) for label, each in tried.items()]
    if cpu_fault:  # no candidate was run on the CPU
        rows = [replace(row, cpu_error=math.nan) for row in rows]
    counts = dict.fromkeys(
        ("cpu_nodes", "fallbacks", "warnings"), int if all(each.placement for each in tried.values()) else float
    )
    ran = (each.candidate for each in tried.values() if each.on_directml is not OnDevice.UNTESTED)
    moved = dict.fromkeys(Provider(e.provider.name, runtime=e.provider.runtime) for e in ran if RUNTIME in e._costs)
    only_listed = {SPLIT, OUTPUTS} - allow  # so that `candidates` are single models, with the outputs asked for
    cpu = "the CPU, which runs a rewritten copy" if rewritten else "the CPU"
    hint = "" if any(each.runtime == WINDOWSML for each in moved) else runtimes.hint(tried[ORIGINAL].placement)
    return Advice(
        model=name,
        provenance=Provenance.of([engine, *(engines_for(list(moved)) if moved else ())]),
        table=table_of(CandidateRow, rows).astype(counts),
        inputs=verifier.fed.table,
        before=tried[ORIGINAL].placement,
        after=best.placement,
        untried=tuple(search.budget.untried),
        _reference="DirectML" if cpu_fault else "ONNX's reference evaluator" if reference.evaluated else cpu,
        _cpu_fault=cpu_fault,
        _mended=plan.start.candidate._label if is_mended else "",
        _examples=len(reference.examples),
        _metric=metric.name if metric else "",
        _absence=engine.fell_back or "",
        _noise=noise,
        _hint=f"{rewritten} {hint}".strip(),
        _limit=largest_part(plan.breakdown.parts, plan.breakdown.unfused_ms) if plan.breakdown else "",
        _interrupted=search.budget.interrupted,
        _candidates={
            label: each.candidate
            for label, each in tried.items()
            if each is best or (not each.objection and only_listed.isdisjoint(each.candidate._costs))
        },
    )


def _labelled(tried: Iterable[Checked]) -> dict[str, Checked]:
    labels: dict[str, Checked] = {}
    for each in sorted(tried, key=lambda each: each.candidate._label == STAY_ON_CPU):
        label = each.candidate._label
        labels[label if label not in labels else f"{label} #{len(labels)}"] = each
    return labels


def _row(label: str, checked: Checked, best: bool, allow: frozenset[str], timing: Timing | None) -> CandidateRow:
    candidate, placement, forbidden = (
        checked.candidate,
        checked.placement,
        not allow.issuperset(checked.candidate._costs),
    )
    status = Status.REJECTED if checked.objection else Status.NOT_ALLOWED if forbidden else Status.VERIFIED
    if not (checked.cpu.tested and checked.directml.tested):
        status = Status.NOT_TESTED
    is_plugin = candidate.provider._kind not in (CPU, DIRECTML)
    costs = tuple(each for each in candidate._costs if each != OUTPUTS)
    arguments = [f"outputs={list(graph_of(candidate).outputs)!r}"] * (OUTPUTS in candidate._costs)
    arguments += [f"allow={costs!r}"] * (not allow.issuperset(costs))
    needs = f"It needs {listing(arguments)}." if forbidden else ""
    return CandidateRow(
        candidate=label,
        status=Status.BEST if best else status,
        why=checked.objection or " ".join(filter(None, (needs, checked.caveat, checked.directml.caveat))),
        costs=listing(candidate._costs) if candidate._costs else "",
        cpu_nodes=placement.counts[CPU] + len(candidate._on_cpu) if placement else math.nan,
        fallbacks=placement.causes["nodes"].sum() if placement else math.nan,
        warnings=len(placement.warnings) if placement else math.nan,
        cpu_error=checked.cpu.error,
        runs_on=replace(candidate.provider, name=candidate.provider._kind)._address,
        directml=OnDevice.UNTESTED if is_plugin else checked.on_directml,
        directml_error=math.nan if is_plugin else checked.directml.error,
        plugin=checked.on_directml if is_plugin else OnDevice.UNTESTED,
        plugin_error=checked.directml.error if is_plugin else math.nan,
        score=checked.cpu.score if math.isnan(checked.directml.score) else checked.directml.score,
        top1=checked.cpu.top1 if math.isnan(checked.directml.top1) else checked.directml.top1,
        **shared_fields(timing or Timing(label), CandidateRow),
        changes=" ".join(candidate.changes),
    )
