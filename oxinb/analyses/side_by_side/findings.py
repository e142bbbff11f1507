"""The findings on separate runs. They share no rounds, so only their intervals can be held against each other."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from oxinb.analyses.compare.findings import measured
from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.compare.verdict import untested
from oxinb.analyses.side_by_side.differences import aspects, moved_nodes
from oxinb.execution import statistics
from oxinb.execution.benchmark import LatencyRow
from oxinb.results.findings import SOFTWARE_CAVEAT, Finding, Kind, all_of
from oxinb.runtime.providers import CPU
from oxinb.wording import count, duration, listing, quoted, ratio, shorten

if TYPE_CHECKING:
    from oxinb.analyses.side_by_side.side_by_side import SideBySide

SEPARATE_CAVEAT = "The runs were timed apart, so whatever else changed on a machine counts too."


def findings(both: "SideBySide") -> Iterator[Finding]:
    differing, moved = aspects(both.runs), [shorten(f"'{name}'", 50) for name, _ in moved_nodes(both.runs)]
    how = listing(dict.fromkeys([*differing, *(["placement"] if moved else [])]), most=20)
    how = f"differ in {how}" if differing or moved else "do not differ in anything that oxinb records of their set-up"
    yield Finding(Kind.CHANGE, f"The {len(both.runs)} runs {how}.")
    changes = all_of(Kind.SPEED, latency_changes(both))
    yield from changes[:1]
    yield from all_of(Kind.CAVEAT, _caveats(both))
    verdicts = {run.passed for run in both.runs}
    kind = Kind.WRONG_VALUES if False in verdicts else Kind.CAVEAT if None in verdicts else Kind.AGREEMENT
    yield Finding(kind, agreement(both))
    yield from changes[1:]
    for aspect, values in differing.items():
        if values != both.labels:
            pairs = (f"{shorten(value, 80)} in '{label}'" for label, value in zip(both.labels, values, strict=True))
            yield Finding(Kind.CHANGE, f"{aspect.capitalize()}: {'; '.join(pairs)}.")
    if moved:
        yield Finding(Kind.CHANGE, f"{count(len(moved), 'node')} changed device: {listing(moved, most=4)}.")


def caveats(both: "SideBySide") -> str:
    return " ".join(filter(None, _caveats(both)))


def _caveats(both: "SideBySide") -> list[str]:
    """One on how the runs were timed, and one on what they ran on."""
    other_work = " They did not do the same work." if aspects(both.runs).keys() & {"model", "inputs"} else ""
    runs, devices = both._labelled(), []
    if software := [label for label, run in runs.items() if run.provenance.software_adapter]:
        devices.append(SOFTWARE_CAVEAT if len(software) == len(runs) else f"In {quoted(software)}: {SOFTWARE_CAVEAT}")
    devices += [f"In '{label}', {gap.strip()}" for label, run in runs.items() if (gap := untested(run))]
    return [SEPARATE_CAVEAT + other_work, " ".join(devices)]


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
    baselines, changes = measured(first), []
    for label, run in later:
        for row in measured(run):
            base = max(baselines, key=lambda each: (each.ran_on == row.ran_on, each.provider == row.provider))
            now = f"{row.label} takes {duration(row.median_ms)} in '{label}'"
            other = "" if base.label == row.label else f" for {base.label}"
            then = f"{duration(base.median_ms)}{other} in '{first_label}'"
            factor, verdict = 0.0, "too few rounds to tell"
            if enough_rounds(run) and enough_rounds(first):
                factor, word = clear_factor(row, base), "fast" if row.median_ms < base.median_ms else "slow"
                verdict = f"{ratio(factor)} times as {word}" if factor else "no clear change"
            changes.append(((-factor, row.ran_on == CPU), f"{now}, against {then}: {verdict}."))
    return [sentence for _, sentence in sorted(changes, key=lambda change: change[0])]


def enough_rounds(run: Comparison) -> bool:
    return run.samples["round"].nunique() >= statistics.FEWEST_ROUNDS_FOR_A_WINNER


def clear_factor(one: LatencyRow, other: LatencyRow) -> float:
    """The ratio of the medians, or 0 unless the intervals lie apart by more than the noise band."""
    fast, slow = sorted((one, other), key=lambda row: row.median_ms)
    apart = fast.median_ms > 0 and slow.low_ms > fast.high_ms * statistics.NOISE_BAND
    return float(slow.median_ms / fast.median_ms) if apart else 0.0
