"""What is worse in a comparison than in an earlier one, for a user's CI."""

from collections import Counter
from collections.abc import Iterator

from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.side_by_side.differences import aspects
from oxinb.analyses.side_by_side.findings import clear_factor, enough_rounds
from oxinb.results.findings import Finding, Kind, ordered
from oxinb.runtime.host import WINDOWSML_WHEEL
from oxinb.runtime.providers import CPU, title_of
from oxinb.wording import duration, listing, ratio, shorten

_CLEARLY_SLOWER = 1.25  # runs that are timed apart differ by more than their intervals say


def regressions(baseline: Comparison, run: Comparison) -> list[Finding]:
    """Those of the kind CAVEAT say what could not be checked, and are no regression."""
    wrong = [Finding(Kind.WRONG_VALUES, f"Wrong outputs: {run._verdict.text}")] if run.passed is False else []
    if run.passed is None and baseline.passed:
        wrong.append(Finding(Kind.NOT_TESTED, f"The baseline passed, and this run does not. {run._verdict.text}"))
    return ordered([*wrong, *_left_out(baseline, run), *_fallbacks(baseline, run), *_slowdowns(baseline, run)])


def _left_out(baseline: Comparison, run: Comparison) -> Iterator[Finding]:
    if kinds := {row.asked_for for row in baseline._latencies} - {row.asked_for for row in run._latencies}:
        yield Finding(Kind.CAVEAT, f"Not compared, because only the baseline asked for it: {listing(sorted(kinds))}.")
    wheels, own = ({each.wheel for each in one.provenance.runtimes} for one in (baseline, run))
    if WINDOWSML_WHEEL in wheels - own and len(wheels) > 1:
        yield Finding(Kind.CAVEAT, "Not compared, because only the baseline asked for it: Windows ML's runtime.")
    before, now = (each.steps["step"].nunique() or 1 for each in (baseline, run))
    if now < before:
        yield Finding(Kind.CAVEAT, f"The baseline took {before:,} steps, and this run only {now:,}.")


def _fallbacks(baseline: Comparison, run: Comparison) -> Iterator[Finding]:
    ran = {row.asked_for for row in baseline._latencies if not row.cause}
    for row in (each for each in run._latencies if each.cause and each.asked_for in ran):
        yield Finding(Kind.FALLBACK, f"New fallback: '{row.provider}' no longer runs the model. {row.cause}")
    if not (baseline.placement and run.placement):
        yield Finding(Kind.CAVEAT, "Fallbacks were not compared: one of the runs has no placement.")
        return
    device = run.placement._device
    if baseline.placement._device != device:
        whose = f"{baseline.placement._taker}'s placement, and this run {run.placement._taker}'s"
        yield Finding(Kind.CAVEAT, f"Fallbacks were not compared: the baseline has {whose}.")
        return
    if others := sorted({title_of(row.asked_for) for row in run._latencies if row.asked_for not in (CPU, device)}):
        yield Finding(Kind.CAVEAT, f"Fallbacks on {listing(others)} were not compared: a run has one placement.")
    # By operator, because an export may rename every node.
    before, now = (
        nodes[(nodes["device"] == CPU) & nodes["real_work"]]
        for nodes in (baseline.placement.nodes, run.placement.nodes)
    )
    if more := Counter(now["op"]) - Counter(before["op"]):
        new = now[now["op"].isin(more.keys())].sort_values(
            "name", key=lambda names: names.isin(before["name"]), kind="stable"
        )
        named = (f"'{shorten(name, 50)}' ({op})" for name, op in new[["name", "op"]].to_numpy()[: more.total()])
        yield Finding(Kind.FALLBACK, f"New fallback to the CPU: {listing(named, most=4)}. {new['detail'].iloc[0]}")


def _slowdowns(baseline: Comparison, run: Comparison) -> Iterator[Finding]:
    """On the adapters; on the CPU where nothing else ran."""
    rows = [row for row in run._latencies if row.ran_on and not row.cause]
    rows, differing = [row for row in rows if row.ran_on != CPU] or rows, aspects([baseline, run]).keys()
    for row in rows:
        same = (
            each
            for each in baseline._latencies
            if (each.ran_on, each.adapter, each.cause) == (row.ran_on, row.adapter, "")
        )
        base = max(same, key=lambda each: each.provider == row.provider, default=None)
        if base is None or "inputs" in differing or (row.ran_on == CPU and "processor" in differing):
            yield Finding(
                Kind.CAVEAT, f"The speed of '{row.provider}' was not compared: the device or the input sizes differ."
            )
        elif not (enough_rounds(baseline) and enough_rounds(run)):
            yield Finding(Kind.CAVEAT, f"The speed of '{row.provider}' was not compared: there are too few rounds.")
        elif row.median_ms > base.median_ms and (factor := clear_factor(row, base)) > _CLEARLY_SLOWER:
            times = f"{duration(row.median_ms)} against {duration(base.median_ms)}"
            yield Finding(
                Kind.SPEED, f"Slowdown: '{row.provider}' is {ratio(factor)} times as slow as in the baseline, {times}."
            )
