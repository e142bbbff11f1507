"""A comparison in sentences."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.analyses.compare.agreement import RANDOM
from oxinb.execution import statistics
from oxinb.model.inputs.request import what_was_chosen
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.wording import count, duration, listing, quoted, shorten

if TYPE_CHECKING:
    from oxinb.analyses.compare.result import Comparison

SOFTWARE_CAVEAT = "The adapter is software: its values count, but its timings say nothing about a GPU."
_DRIFT, _SPREAD = 0.1, 0.2


def findings(run: "Comparison") -> list[str]:
    sentences = [*_absences(run), speed(run)]
    sentences += [
        f"{row['provider']}: {row['routing']}" for row in run.latency.to_dict("records") if row.get("routing")
    ]
    if run.provenance.software_adapter:
        sentences.append(SOFTWARE_CAVEAT)
    if run.errors["passed"].notna().any():
        sentences.append(agreement(run))
    sentences += [*_output_remarks(run), *_timing_remarks(run)]
    if run.placement:
        sentences.append(run.placement._findings()[0])
    return sentences + what_was_chosen(run.inputs)


def measured(run: "Comparison") -> pd.DataFrame:
    """The providers that ran as asked. If none did, the CPU's stand-in, under the CPU's name."""
    ran = run.latency[run.latency["ran_on"].notna()]
    as_asked = ran[~ran["fell_back"]]
    return as_asked if len(as_asked) else ran[:1]


def shown_label(row: Mapping[Any, Any]) -> str:
    return "cpu (fallback)" if row["fell_back"] else str(row["provider"])


def untested(run: "Comparison") -> str:
    """ "DirectML was not tested. " if it was asked for and never ran."""
    asked = run.latency[run.latency["asked_for"] == DIRECTML]
    return "DirectML was not tested. " if len(asked) and not (asked["ran_on"] == DIRECTML).any() else ""


def speed(run: "Comparison") -> str:
    rows = measured(run).sort_values("median_ms").to_dict("records")
    best = rows[0]
    if len(rows) == 1:
        return f"{shown_label(best)} takes {duration(best['median_ms'])} a call."
    second = rows[1]
    times = f"{duration(best['median_ms'])} against {duration(second['median_ms'])}"
    if run.winner is None:
        return f"No clear winner: {best['provider']} takes {times} for {second['provider']}."
    ratio, low, high = statistics.speedup(statistics.round_medians(run.samples), second["provider"], run.winner)
    return f"{run.winner} is {ratio:.3g} times as fast as {second['provider']} ({low:.3g} to {high:.3g}): {times}."


def agreement(run: "Comparison") -> str:
    tested = run.errors[run.errors["passed"].notna()]
    if tested.empty:
        return f"{untested(run)}There is no verdict on the outputs."
    reference = run.latency["provider"].iloc[0]
    failed = tested[~tested["passed"].astype(bool)]
    if failed.empty:
        others = "The other outputs" if (run.errors["finding"] == RANDOM).any() else "The outputs"
        over = f" over {inputs} inputs" if (inputs := tested["inputs"].max()) > 1 else ""
        return f"{others} agree with {reference}: the largest error{over} is {tested['error'].max():.2g}."
    worst = failed.sort_values("error", ascending=False).to_dict("records")[0]
    size = f"error {worst['error']:.2g}, tolerance {worst['tolerance']:.2g}"
    return (
        f"{listing(failed['provider'].unique())} disagrees with {reference} on "
        f"{count(failed['output'].nunique(), 'output')}. The worst is '{shorten(worst['output'], 40)}': "
        f"{worst['finding'] if math.isinf(worst['error']) and worst['finding'] else size}."
    )


def _output_remarks(run: "Comparison") -> list[str]:
    errors, sentences = run.errors, []
    tested = errors[errors["passed"].notna()]

    def outputs(rows: pd.DataFrame) -> str:
        return quoted((shorten(name, 40) for name in rows["output"].unique()), most=3)

    if len(random := errors[errors["finding"] == RANDOM]):
        sentences.append(
            f"The model is random by itself: two runs of the reference differ in {outputs(random)}, so there is no "
            "verdict on that. Pass inputs that turn the noise off."
        )
    if (floor := tested["noise_floor"].max()) >= 0:
        size = f"by up to {floor:.2g}" if 0 < floor < math.inf else "too" if floor else "not at all"
        sentences.append(f"With and without its optimisations, the CPU differs from itself {size}.")
    if len(scores := tested[tested["top1"].notna()]):
        sentences.append(
            f"Read as scores, {outputs(scores)} agrees on {scores['top1'].min():.0%} of the top-1 answers and "
            f"{scores['top5'].min():.0%} of the top 5."
        )
    if len(restless := tested[tested["repeat_error"] > tested["tolerance"]]):
        sentences.append(
            f"{listing(restless['provider'].unique())} gives other values for {outputs(restless)} on a second run."
        )
    if len(constant := tested[tested["constant"]]):
        sentences.append(f"{outputs(constant)} is constant on these inputs, so agreement says little. Pass real ones.")
    return sentences


def _timing_remarks(run: "Comparison") -> list[str]:
    sentences = [f"Calls were paced, one every {duration(run.pace_ms)}."] if run.pace_ms else []
    for row in measured(run).to_dict("records"):
        label = shown_label(row)
        if not math.isnan(row["on_device_ms"]):
            cost = f"about {duration(row['transfer_ms'])}" if row["transfer_ms"] > 0 else "too little to measure"
            sentences.append(
                f"With inputs and outputs kept on the device, {label} takes {duration(row['on_device_ms'])}: "
                f"copying them costs {cost}."
            )
        if not row["settled"]:
            sentences.append(f"{label} was still getting faster when its warm-up ended. Give it more seconds.")
        if abs(row["drift"]) > _DRIFT:
            change = f"{abs(row['drift']):.0%} {'slower' if row['drift'] > 0 else 'faster'}"
            sentences.append(f"{label} drifted: it was {change} at the end of the run than at its start.")
        elif row["spread"] > _SPREAD:
            sentences.append(f"{label} is unstable: its rounds vary by {row['spread']:.0%}. Close other programs.")
    return sentences


def _absences(run: "Comparison") -> list[str]:
    """Each cause once, DirectML's first."""
    absent = run.latency[run.latency["cause"] != ""].sort_values("asked_for", key=lambda kinds: kinds == CPU)
    sentences = []
    for cause, rows in absent.groupby("cause", sort=False):
        outcome = "fell back to the CPU" if rows["ran_on"].notna().any() else "could not run"
        sentences.append(f"{quoted(rows['provider'])} {outcome}. {cause}")
    if sentences:
        sentences[0] = untested(run) + sentences[0]
    if pd.isna(run.latency["ran_on"].iloc[0]):
        sentences.append("Without the reference there is no verdict on the outputs.")
    return sentences
