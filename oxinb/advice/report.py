"""Turns a finished search into an `Advice`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from oxinb.advice.candidate import ONE_BUFFER, Candidate
from oxinb.advice.cpu_faults import reference_doubt
from oxinb.advice.evaluator import Evaluator
from oxinb.advice.generator_folder import memory_note
from oxinb.advice.move import MAX_LENGTH, OUTPUTS, PERMISSION_WORDS, RUNTIME, SPLIT
from oxinb.advice.moves import runtimes
from oxinb.advice.result import Advice
from oxinb.advice.rows import CandidateRow, Status
from oxinb.advice.search import Search, Urgency, seconds_for
from oxinb.advice.start_up import with_break_even
from oxinb.advice.step_timing import has_steps
from oxinb.advice.trial import OnDevice, Trial
from oxinb.backends.registry import engines_for
from oxinb.execution.benchmark import LatencyRow
from oxinb.execution.workload import Workload
from oxinb.model.model import graph_of
from oxinb.results.provenance import Provenance
from oxinb.rows import shared_fields, table_of
from oxinb.runtime.providers import CPU, DIRECTML, WINDOWSML, Provider
from oxinb.runtime.session import plain_form_note
from oxinb.runtime.usage import Usage
from oxinb.wording import listing, quoted

_UNVERIFIED = "It passed a quick check, but the search ended before the full one."


def advice_from(
    evaluator: Evaluator, search: Search, name: str, noise: str, limit: str, withdrawn: frozenset[str]
) -> Advice:
    """Build the result. `noise` says how noise was made an input, and `limit` where a call's time goes.

    With the permissions that are `withdrawn`, the stages of a pipeline go wrong together.
    """
    original, best, trials = evaluator.original, search.best or search.start, _labelled(evaluator.trials)
    (engine,), verifier = evaluator.runs.experiment.engines, evaluator.verifier
    reference, metric = verifier.reference, verifier.judge.metric
    baseline = _valid_timing(original) or (_valid_timing(evaluator.on_cpu) if evaluator.on_cpu else None)
    rows = [
        _with_step_times(_row(label, trial, trial is best, search.allow, baseline), trial, verifier.workload)
        for label, trial in trials.items()
    ]
    for at, trial in enumerate(trials.values()):
        if coarse := [PERMISSION_WORDS[each] for each in sorted(trial.permissions & withdrawn) if not trial.objection]:
            why = f"With {listing(coarse)}, the stages give wrong outputs together."
            rows[at] = replace(rows[at], status=Status.REJECTED, why=why)
    length, texts = best.candidate.provider.max_length, evaluator.runs.texts
    count_type = int if all(trial.placement for trial in trials.values()) else float
    count_types = dict.fromkeys(("cpu_nodes", "fallbacks", "warnings"), count_type)
    other_runtimes = _other_runtimes(trials.values())
    table_only = {SPLIT, OUTPUTS, *withdrawn} - search.allow  # `candidates` are single models, as asked for
    rewritten = plain_form_note(reference.graph)
    cpu = "the CPU, which runs a rewritten copy" if rewritten else "the CPU"
    hint = "" if any(other.runtime == WINDOWSML for other in other_runtimes) else runtimes.hint(original.placement)
    return Advice(
        model=name,
        provenance=Provenance.of([engine, *(engines_for(other_runtimes) if other_runtimes else ())]),
        table=table_of(CandidateRow, with_break_even(rows)).astype(count_types),
        inputs=verifier.workload.first.table,
        before=original.placement,
        after=best.placement,
        untried=_untried(search, trials),
        _seconds_needed=_seconds_needed(evaluator, search, best),
        _reference="DirectML"
        if evaluator.cpu_fault
        else "ONNX's reference evaluator"
        if reference.uses_evaluator
        else cpu,
        _doubt=reference_doubt(original, verifier.workload.first),
        _cpu_fault=evaluator.cpu_fault,
        _mended=search.start.candidate._label if evaluator.avoids_cpu_fault else "",
        _examples=len(reference.examples),
        _metric=metric.name if metric else "",
        _goal=search.goal.value,
        _absence=engine.fell_back or "",
        _noise=noise,
        _hint=" ".join(filter(None, (rewritten, hint))),
        _condition=ONE_BUFFER if best.candidate._needs_one_buffer else "",
        _limit=limit,
        _fixed=memory_note(texts.static_graphs(graph_of(best.candidate), length)) if texts and length else "",
        _interrupted=evaluator.budget.interrupted,
        _candidates={
            label: trial.candidate._copy()
            for label, trial in trials.items()
            if trial is best or (trial.is_verified and not trial.objection and table_only.isdisjoint(trial.permissions))
        },
    )


def _untried(search: Search, trials: Mapping[str, Trial]) -> tuple[str, ...]:
    """Name the work that the search left unfinished."""
    names = [] if search.has_begun else ["the cure of known faults"]
    names += ("the search for a cure" if task.fault else task.move.name for _, task in search.unfinished)
    names += (f"the full check of '{label}'" for label, trial in trials.items() if trial.awaits_verification)
    return tuple(dict.fromkeys(names))


def _seconds_needed(evaluator: Evaluator, search: Search, best: Trial) -> float:
    """Estimate the time of the unfinished work that could still give a better result."""
    promising = [task for urgency, task in search.unfinished if urgency <= Urgency.CHANCE]
    waiting = (trial for trial in evaluator.trials if search.is_allowed(trial) and trial.awaits_verification)
    rivals = [trial for trial in waiting if not search.goal.cost(trial) > search.goal.cost(best)]
    return seconds_for(promising) + sum(map(evaluator.seconds_to_verify, rivals))


def _other_runtimes(trials: Iterable[Trial]) -> list[Provider]:
    """List the runtimes and plug-ins on which a candidate was run, beside the one that was asked for."""
    ran = (trial for trial in trials if trial.on_directml is not OnDevice.UNTESTED and RUNTIME in trial.permissions)
    providers = (trial.candidate.provider for trial in ran)
    return list(dict.fromkeys(Provider(provider.name, runtime=provider.runtime) for provider in providers))


def _labelled(trials: Iterable[Trial]) -> dict[str, Trial]:
    """Key the trials by their names in the table. A name that repeats gets a number."""
    labels: dict[str, Trial] = {}
    for trial in trials:
        label = trial.candidate._label
        labels[label if label not in labels else f"{label} #{len(labels)}"] = trial
    return labels


def _valid_timing(trial: Trial) -> LatencyRow | None:
    """Return a trial's timing, unless it goes wrong: such a call may skip work."""
    return None if trial.objection else trial.timing


def _timing_columns(own: LatencyRow | None, baseline: LatencyRow | None) -> dict[str, Any]:
    """Fill the columns of time and speed-up. Both were timed alone, so the speed-up's interval spans both."""
    if own and baseline:
        low, high = (1.0, 1.0) if own is baseline else (baseline.low_ms / own.high_ms, baseline.high_ms / own.low_ms)
        own = replace(own, speedup=baseline.median_ms / own.median_ms, speedup_low=low, speedup_high=high)
        return shared_fields(own, CandidateRow) | {"baseline_ms": baseline.median_ms}
    unpaired = replace(own or LatencyRow(""), speedup=math.nan, speedup_low=math.nan, speedup_high=math.nan)
    return shared_fields(unpaired, CandidateRow)


def _with_step_times(row: CandidateRow, trial: Trial, workload: Workload) -> CandidateRow:
    """Fill `step_ms` and `prompt_ms` for a model with state, whose `median_ms` is the time of a step."""
    if (timing := _valid_timing(trial)) and (has_steps(workload) or trial.candidate.provider.max_length):
        return replace(row, step_ms=timing.median_ms, prompt_ms=timing.first_ms if workload.state.tokens else math.nan)
    return row


def _status(trial: Trial, allow: frozenset[str]) -> Status:
    if not (trial.cpu.tested and trial.directml.tested):
        return Status.NOT_TESTED
    if trial.objection:
        return Status.REJECTED
    if trial.permissions - allow:
        return Status.NOT_ALLOWED
    return Status.VERIFIED if trial.is_verified else Status.NOT_TESTED


def _why(trial: Trial, allow: frozenset[str]) -> str:
    """Say why a candidate was rejected; or what it needs, and what was not checked."""
    if trial.objection:
        return f"{trial.objection} {trial.opinion.text if trial.opinion else ''}".strip()
    unverified = "" if trial.is_verified else _UNVERIFIED
    return " ".join(filter(None, (_missing_permissions(trial, allow), unverified, trial.caveat, trial.directml.caveat)))


def _missing_permissions(trial: Trial, allow: frozenset[str]) -> str:
    """Say what the user must permit, each with the argument that does it. Empty if the candidate is allowed."""
    candidate, missing = trial.candidate, list[str]()
    if OUTPUTS in trial.permissions:
        missing.append(f"a change of outputs (outputs={_outputs_argument(candidate)!r})")
    if MAX_LENGTH in trial.permissions - allow:
        missing.append(f"a cache of fixed length (max_length={candidate.provider.max_length})")
    lacking = trial.permissions - allow - {OUTPUTS, MAX_LENGTH}
    if needed := [name for name in candidate._permissions if name in lacking]:
        missing.append(f"{listing(PERMISSION_WORDS[name] for name in needed)} (allow {quoted(needed)})")
    return f"It needs your permission for {listing(missing)}." if missing else ""


def _outputs_argument(candidate: Candidate) -> object:
    """Return the value of `outputs=` that asks for this candidate's outputs."""
    names, reduced = list(graph_of(candidate).outputs), candidate._reduced
    return {name: reduced[name].word if name in reduced else None for name in names} if reduced else names


def _row(label: str, trial: Trial, is_best: bool, allow: frozenset[str], baseline: LatencyRow | None) -> CandidateRow:
    """Describe a trial as a row of the table."""
    candidate, placement = trial.candidate, trial.placement
    is_plugin = candidate.provider._kind not in (CPU, DIRECTML)
    return CandidateRow(
        candidate=label,
        status=Status.BEST if is_best else _status(trial, allow),
        why=_why(trial, allow),
        costs=listing(candidate._permissions) if candidate._permissions else "",
        cpu_nodes=placement.counts[CPU] + len(candidate._on_cpu) if placement else math.nan,
        fallbacks=placement.causes["nodes"].sum() if placement else math.nan,
        warnings=len(placement.warnings) if placement else math.nan,
        cpu_error=trial.cpu.error,
        runs_on=replace(candidate.provider, name=candidate.provider._kind)._address,
        directml=OnDevice.UNTESTED if is_plugin else trial.on_directml,
        directml_error=math.nan if is_plugin else trial.directml.error,
        plugin=trial.on_directml if is_plugin else OnDevice.UNTESTED,
        plugin_error=trial.directml.error if is_plugin else math.nan,
        score=trial.cpu.score if math.isnan(trial.directml.score) else trial.directml.score,
        top1=trial.cpu.top1 if math.isnan(trial.directml.top1) else trial.directml.top1,
        reshape_ms=trial.reshape_ms,
        file_mb=trial.file_mb if all(candidate.changes) else math.nan,  # a move that was refused made no file
        changes=" ".join(candidate.changes),
        fixes=candidate.fixes,
        start_ms=trial.start_up.ms if _valid_timing(trial) else math.nan,
        **_timing_columns(_valid_timing(trial), baseline)
        | shared_fields(Usage() if trial.objection else trial.start_up.usage, CandidateRow),
    )
