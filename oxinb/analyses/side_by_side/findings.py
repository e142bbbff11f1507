"""Separate runs in sentences. They share no rounds, so only their intervals can be held against each other."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from oxinb.analyses.compare import findings as comparison_findings
from oxinb.analyses.compare.findings import SOFTWARE_CAVEAT, measured, shown_label
from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.side_by_side.differences import ASPECT, NODE
from oxinb.execution import statistics
from oxinb.wording import count, duration, listing, quoted, shorten

if TYPE_CHECKING:
    from oxinb.analyses.side_by_side.side_by_side import SideBySide

SEPARATE_CAVEAT = "The runs were timed apart: the intervals do not cover what else changed on a machine between them."


def findings(both: "SideBySide") -> list[str]:
    differing = both.differences.to_numpy().tolist()
    moved = [shorten(row[0].removeprefix(NODE), 50) for row in differing if row[0].startswith(NODE)]
    sentences = [headline(both), *latency_changes(both), caveats(both)]
    for aspect, *values in (row for row in differing if not row[0].startswith(NODE)):
        if tuple(values) != both.labels:
            pairs = (f"{shorten(value, 80)} in '{label}'" for label, value in zip(both.labels, values, strict=True))
            sentences.append(f"{aspect.capitalize()}: {'; '.join(pairs)}.")
    if moved:
        sentences.append(f"{count(len(moved), 'node')} changed device: {listing(moved, most=4)}.")
    return [*sentences, agreement(both)]


def headline(both: "SideBySide") -> str:
    aspects = dict.fromkeys("nodes' devices" if each.startswith(NODE) else each for each in both.differences[ASPECT])
    if not aspects:
        return f"The {len(both.runs)} runs do not differ in anything that oxinb records of their set-up."
    return f"The {len(both.runs)} runs differ in {listing(aspects, most=20)}."


def caveats(both: "SideBySide") -> str:
    sentences = [SEPARATE_CAVEAT]
    if both.differences[ASPECT].isin(["model", "inputs"]).any():
        sentences.append("They did not do the same work.")
    runs = both._labelled()
    if software := [label for label, run in runs.items() if run.provenance.software_adapter]:
        sentences.append(SOFTWARE_CAVEAT if len(software) == len(runs) else f"In {quoted(software)}: {SOFTWARE_CAVEAT}")
    sentences += [
        f"In '{label}', {gap.strip()}" for label, run in runs.items() if (gap := comparison_findings.untested(run))
    ]
    return " ".join(sentences)


def agreement(both: "SideBySide") -> str:
    verdicts = {False: "The outputs disagree in", True: "The outputs agree in", None: "There is no verdict in"}
    groups = {
        words: [label for label, run in both._labelled().items() if run.passed is verdict]
        for verdict, words in verdicts.items()
    }
    return " ".join(f"{words} {quoted(labels)}." for words, labels in groups.items() if labels)


def latency_changes(both: "SideBySide") -> list[str]:
    """Each later run's providers against their nearest match in the first run, the largest clear change first."""
    (first_label, first), *later = both._labelled().items()
    baselines, changes = measured(first).to_dict("records"), []
    for label, run in later:
        for row in measured(run).to_dict("records"):
            base = max(
                baselines, key=lambda each: (each["ran_on"] == row["ran_on"], each["provider"] == row["provider"])
            )
            now = f"{shown_label(row)} takes {duration(row['median_ms'])} in '{label}'"
            other = "" if shown_label(base) == shown_label(row) else f" for {shown_label(base)}"
            then = f"{duration(base['median_ms'])}{other} in '{first_label}'"
            factor, verdict = 0.0, "too few rounds to tell"
            if _enough_rounds(run) and _enough_rounds(first):
                factor, word = _clear_factor(row, base), "fast" if row["median_ms"] < base["median_ms"] else "slow"
                verdict = f"{factor:.3g} times as {word}" if factor else "no clear change"
            changes.append((factor, f"{now}, against {then}: {verdict}."))
    return [sentence for _, sentence in sorted(changes, key=lambda change: -change[0])]


def _enough_rounds(run: Comparison) -> bool:
    return run.samples["round"].nunique() >= statistics.FEWEST_ROUNDS_FOR_A_WINNER


def _clear_factor(one: Mapping[Any, Any], other: Mapping[Any, Any]) -> float:
    """The ratio of the medians, or 0 unless the intervals lie apart by more than the noise band."""
    fast, slow = sorted((one, other), key=lambda row: row["median_ms"])
    apart = fast["median_ms"] > 0 and slow["low_ms"] > fast["high_ms"] * statistics.NOISE_BAND
    return float(slow["median_ms"] / fast["median_ms"]) if apart else 0.0
