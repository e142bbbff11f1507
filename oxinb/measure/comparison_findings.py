"""A comparison in sentences."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.measure import statistics
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.wording import count, duration, listing, quoted, shorten

if TYPE_CHECKING:
    from oxinb.measure.comparison import Comparison

SOFTWARE_CAVEAT = "The adapter is software: its values count, but its timings say nothing about a GPU."


def findings(run: "Comparison") -> list[str]:
    sentences = [*_absences(run), speed(run)]
    if run.provenance.software_adapter:
        sentences.append(SOFTWARE_CAVEAT)
    if run.errors["passed"].notna().any():
        sentences.append(agreement(run))
    if run.placement:
        sentences.append(run.placement._findings()[0])
    chosen = run.inputs[run.inputs["shape_from"] == "oxinb"]
    if len(chosen):
        sizes = listing(
            (f"'{name}' {shape}" for name, shape in zip(chosen["name"], chosen["shape"], strict=True)), most=4
        )
        sentences.append(f"oxinb chose the sizes {sizes}. Pass shapes= to change them.")
    return sentences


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
        return f"The outputs agree with {reference}: the largest error is {tested['error'].max():.2g}."
    worst = failed.sort_values("error", ascending=False).to_dict("records")[0]
    size = f"error {worst['error']:.2g}, tolerance {worst['tolerance']:.2g}"
    return (
        f"{listing(failed['provider'].unique())} disagrees with {reference} on "
        f"{count(failed['output'].nunique(), 'output')}. The worst is '{shorten(worst['output'], 40)}': "
        f"{worst['finding'] if math.isinf(worst['error']) and worst['finding'] else size}."
    )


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
