"""A sweep's findings."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.analyses.compare.verdict import not_tested
from oxinb.analyses.sweep.rows import ReshapeRow, SweepRow
from oxinb.execution import memory_findings
from oxinb.execution.benchmark import STAND_IN
from oxinb.execution.memory_findings import peaks_in_words, usage_in
from oxinb.execution.statistics import NOISE_BAND
from oxinb.results.findings import Finding, Kind, all_of, context, software_caveat
from oxinb.rows import grouped, rows_of
from oxinb.runtime.providers import CPU, DIRECTML, title_of
from oxinb.runtime.usage import MB, is_much_more
from oxinb.wording import count, duration, listing, quoted, ratio, size

if TYPE_CHECKING:
    from oxinb.analyses.sweep.result import Sweep

_MOST_CAUSES = 2


def findings(run: "Sweep") -> Iterator[Finding]:
    yield Finding(Kind.INTERRUPTED, interruption(run))
    yield Finding(Kind.SPEED, headline(run))
    yield from all_of(Kind.SPEED, _other_challengers(run))
    yield from all_of(Kind.CAVEAT, _absences(run))
    yield software_caveat(run.provenance)
    yield Finding(Kind.MEMORY, memory(run))
    yield from _memory_warnings(run)
    yield from all_of(Kind.DETAIL, _reshaping(run))
    yield from context(run.inputs, run._model_notes)


def measured(run: "Sweep") -> pd.DataFrame:
    """The rows that ran as asked. If none did, those of one CPU stand-in, under the CPU's name."""
    ran = run.table[run.table["ran_on"].notna()]
    as_asked = ran[~ran["fell_back"]]
    return as_asked if len(as_asked) else ran.drop_duplicates("point").assign(provider=STAND_IN)


def overtakes_at(run: "Sweep") -> str | None:
    """The point from which DirectML always wins. Where the CPU cannot run, a point counts neither way."""
    point = None
    for row in reversed(rows_of(SweepRow, _against_cpu(run))):
        if not row.beats_cpu:
            break
        point = row.point
    return point


def interruption(run: "Sweep") -> str:
    done, asked = run.table["point"].nunique(), len(run._points)
    if done < asked:
        return f"Interrupted after {done} of {count(asked, 'point')}."
    return "Interrupted while measuring the cost of changing shape." if run.interrupted else ""


def headline(run: "Sweep") -> str:
    rows, ran = _against_cpu(run), measured(run)
    if ran.empty:
        return "No point could be measured."
    if len(as_asked := rows[rows["ran_on"] == rows["asked_for"]]):
        if point := overtakes_at(run):
            if point == rows["point"].iloc[0]:
                return f"{challenger(run)} is faster than the CPU throughout this range ({_range(rows)})."
            return f"{challenger(run)} overtakes the CPU at {point}, and stays ahead in this range ({_range(rows)})."
        if len(wins := rows["point"][rows["beats_cpu"]]):
            return f"{challenger(run)} is faster than the CPU at {listing(wins, most=3)}, but does not stay ahead."
        return _not_overtaken(run, as_asked)
    untested = not_tested(zip(run.table["asked_for"], run.table["ran_on"], strict=True))
    best = ran.sort_values("throughput").iloc[-1]
    return (
        f"{untested}Throughput is highest on {best['provider']} "
        f"at {best['point']}, where a call takes {duration(best['median_ms'])}."
    )


def with_memory(run: "Sweep") -> dict[str, list[SweepRow]]:
    """The rows whose memory was measured, by provider."""
    return grouped(
        (row for row in rows_of(SweepRow, measured(run)) if peaks_in_words(usage_in(row))), lambda r: r.provider
    )


def memory(run: "Sweep") -> str:
    """Each provider's memory at the largest point that it ran."""
    last = grouped((rows[-1] for rows in with_memory(run).values()), lambda row: row.point)
    return " ".join(
        f"At {point}, {'; '.join(f'{row.provider} takes {peaks_in_words(usage_in(row))}' for row in rows)}."
        for point, rows in last.items()
    )


def _memory_warnings(run: "Sweep") -> Iterator[Finding]:
    """Of each kind, a provider's first."""
    changed = {(row.provider, row.point): row for row in rows_of(ReshapeRow, run.reshaping)}
    for provider, rows in with_memory(run).items():
        found = memory_findings.warnings({f"At {row.point}, {provider}": usage_in(row) for row in rows})
        yield from (same[0] for same in grouped(found, lambda finding: finding.kind).values())
        if reused := changed.get((provider, (fresh := rows[-1]).point)):
            pairs = {"GPU": (reused.gpu_mb, fresh.gpu_mb), "host": (reused.host_mb, fresh.host_mb)}
            for where, (after, alone) in pairs.items():
                if is_much_more(after * MB, alone * MB):
                    text = (
                        f"A session on {provider} that has run all {len(rows)} sizes takes {size(after * MB)} of "
                        f"{where} memory, and a fresh one {size(alone * MB)} at {fresh.point}."
                    )
                    yield Finding(Kind.MEMORY_GROWTH, f"{text} {memory_findings.KEEPS_BUFFERS}")
    on_directml = [usage_in(row) for rows in with_memory(run).values() for row in rows if row.ran_on == DIRECTML]
    yield memory_findings.gpu_not_measured(on_directml, run.provenance)


def _other_challengers(run: "Sweep") -> Iterator[str]:
    first, rows = set(_against_cpu(run)["provider"]), measured(run)
    others = rows[(rows["ran_on"] != CPU) & ~rows["provider"].isin(first)] if first else rows[:0]
    for provider, own in others.groupby("provider", sort=False):
        wins = own["point"][own["beats_cpu"]]
        yield f"{provider} is faster than the CPU at {listing(wins, most=3) if len(wins) else 'no point'}."


def _not_overtaken(run: "Sweep", rows: pd.DataFrame) -> str:
    last = rows.iloc[-1]
    cpu = run.table[(run.table["asked_for"] == CPU) & (run.table["point"] == last["point"])].iloc[0]
    doubt = f" At {last['point']} its median is lower, but not clearly: timing it for more seconds may settle that."
    sentence = f"{challenger(run)} does not overtake the CPU in this range ({_range(rows)})."
    return sentence + doubt if last["median_ms"] < cpu["median_ms"] else sentence


def _kind(run: "Sweep") -> str:
    """DirectML, or else the first other that is not the CPU."""
    asked = [each for each in run.table["asked_for"] if each != CPU]
    return DIRECTML if DIRECTML in asked or not asked else str(asked[0])


def challenger(run: "Sweep") -> str:
    return title_of(_kind(run))


def _against_cpu(run: "Sweep") -> pd.DataFrame:
    """The rows of the first provider that is set against the CPU, at the points where the first CPU provider ran."""

    def first(kind: str) -> pd.DataFrame:
        return run.table[run.table["asked_for"] == kind].drop_duplicates("point")

    cpu, directml = first(CPU), first(_kind(run))
    return directml[directml["point"].isin(cpu["point"][cpu["ran_on"].notna()])]


def _range(rows: pd.DataFrame) -> str:
    return " to ".join(dict.fromkeys(rows["point"].iloc[[0, -1]]))


def _absences(run: "Sweep") -> Iterator[str]:
    causes = list(run.table[run.table["cause"] != ""].groupby("cause", sort=False))
    for cause, rows in causes[:_MOST_CAUSES]:
        outcome = "fell back to the CPU" if rows["fell_back"].any() else "could not run"
        yield f"{quoted(rows['provider'].unique())} {outcome} at {listing(rows['point'].unique(), most=4)}. {cause}"
    if len(causes) > _MOST_CAUSES:
        yield f"The table has {count(len(causes) - _MOST_CAUSES, 'more cause')} of failure."


def _reshaping(run: "Sweep") -> Iterator[str]:
    for provider, table in run.reshaping.groupby("provider", sort=False):
        rows = rows_of(ReshapeRow, table)
        slower = sorted((row for row in rows if row.slowdown_low > NOISE_BAND), key=lambda row: row.slowdown)
        for row in (slower or [row for row in rows if not row.cause])[-1:]:
            interval = f"({ratio(row.slowdown_low)} to {ratio(row.slowdown_high)})"
            how = f"{ratio(row.slowdown)} times as long as in a fresh session {interval}"
            yield (
                f"When a session on {provider} changes from {row.began_at} to {row.point}, the first call takes "
                f"{duration(row.first_ms)}, and later ones {duration(row.median_ms)}: "
                f"{how if slower else 'not clearly longer than in a fresh session'}."
            )
        yield from (
            f"A session on {provider} could not change to {row.point}. {row.cause}" for row in rows if row.cause
        )
