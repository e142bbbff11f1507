"""The findings of `layer_errors`."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.analyses.layers.damage import first_bad
from oxinb.analyses.layers.rows import WITH_REFERENCE_VALUES, TensorRow
from oxinb.execution.judging.judge import Untested
from oxinb.graph.values import FLOAT16_MAX
from oxinb.remedies import Remedy
from oxinb.results.findings import Finding, Kind, all_of, context
from oxinb.rows import rows_of
from oxinb.wording import count, listing, shorten

if TYPE_CHECKING:
    from oxinb.analyses.layers.result import LayerErrors


def failed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["passed"].eq(False)]


def shown_errors(rows: pd.DataFrame) -> "pd.Series[float]":
    """A NaN or Inf that the reference shares is no difference, but must be seen."""
    return rows["error"].mask(rows["turns_non_finite"], math.inf)


def findings(layers: "LayerErrors") -> Iterator[Finding]:
    table = layers.table
    yield from all_of(Kind.NOT_TESTED, layers._absences)
    is_wrong = layers.first_bad is not None or len(failed(layers.outputs))
    yield Finding(Kind.WRONG_VALUES if is_wrong else Kind.AGREEMENT, headline(layers), tuple(first_bad(table)["id"]))
    yield from _creeping(table)
    yield from _unexposed(layers)
    yield from _range(layers)
    if rounding := int((table["passed"].eq(True) & (table["error"] > table["tolerance"])).sum()):
        why = "Beyond the tolerance only through rounding, where sums cancel or values are quantised"
        yield Finding(Kind.DETAIL, f"{why}: {count(rounding, 'tensor')}.")
    if table["finding"].eq(Untested.RANDOM_NODE.value).any():
        yield Finding(
            Kind.WEAK_TEST, "Random nodes are not tested: every provider is given the reference's random values."
        )
    yield from all_of(Kind.WEAK_TEST, layers._notes)
    yield from context(layers.inputs, layers._model_notes)


def headline(layers: "LayerErrors") -> str:
    table = layers.table
    bad, tested = first_bad(table), table[table["error"].notna()]
    if len(bad):
        first = _first_bad(row := rows_of(TensorRow, bad)[0], layers._reference, layers._node_at_fault)
        is_shared = row.turns_non_finite and math.isfinite(row.error)  # so it is not what the providers differ on
        if layers.at_fault != layers._node_at_fault and (layers._node_at_fault or is_shared):
            whole = layers.outputs["opinion"][layers.outputs["at_fault"] == layers.at_fault].iloc[0]
            first = f"The model's outputs differ. {whole} Running it node by node brings out another fault. {first}"
        return f"{first} {layers._opinion}".strip()
    if len(wrong := failed(layers.outputs)):
        text = f"No single node is bad, but the outputs on {listing(wrong['provider'].unique())} differ."
        if fused := _only_when_fused(layers):
            who = layers._reference if layers.at_fault not in (None, *table["ran_on"]) else listing(fused)
            text = f"{who} is wrong only when fused: run node by node, it is right."
        return f"{text} {next(filter(None, wrong['opinion']), '')}".strip()
    if tested.empty and table["finding"].eq(Untested.COULD_NOT_RUN.value).any():
        return "No tensors were compared."
    if tested.empty:
        return f"No tensors were compared. On {layers._reference}, no node turns finite inputs into NaN or Inf."
    providers = tested["provider"].unique()
    agree = "agrees" if len(providers) == 1 else "agree"
    return (
        f"No node is bad: {listing(providers)} {agree} with {layers._reference} on "
        f"{count(tested['tensor'].nunique(), 'tensor')}. "
        f"The largest significant error is {tested['significant_error'].max():.2g}."
    )


def _first_bad(row: TensorRow, reference: str, at_fault: str | None) -> str:
    where, other = row.provider, reference
    if row.finding in WITH_REFERENCE_VALUES or at_fault not in (None, row.ran_on):
        where, other = reference, row.provider
    if row.turns_non_finite:
        numbers = (f"{number:,} {kind}" for kind, number in (("NaN", row.nan), ("Inf", row.inf)) if number)
        what = f"holds {listing(numbers)}"
        what += f", as it does on {reference}" if math.isfinite(row.error) else ""
    elif math.isinf(row.error) and row.finding:
        what = f"differs from {other}'s: {row.finding}"
    else:
        what = f"has an error of {row.error:.2g} against {other}, and a tolerance of {row.tolerance:.2g}"
        if not math.isnan(row.isolated_error):
            what += f"; the node alone gives {row.isolated_error:.2g}"
    node = shorten(row.name, 60)
    return f"The first bad node on {where} is '{node}' ({row.op}): its output '{shorten(row.tensor, 40)}' {what}."


def _creeping(table: pd.DataFrame) -> Iterator[Finding]:
    if len(bad := first_bad(table)) and len(earlier := failed(table.loc[: bad.index[0]][:-1])):
        text = f"The error passes the tolerance earlier, at '{shorten(earlier['name'].iloc[0], 60)}', but stays"
        yield Finding(Kind.DETAIL, f"{text} at {earlier['error'].max():.2g} or less.", (earlier["id"].iloc[0],))


def _only_when_fused(layers: "LayerErrors") -> list[str]:
    wrong = failed(layers.outputs)
    return list(wrong["provider"][wrong["exposed_error"] <= wrong["tolerance"]].unique())


def _unexposed(layers: "LayerErrors") -> Iterator[Finding]:
    """What the model does as it is, because exposing its tensors makes it another program."""
    bad, fused = set(failed(layers.table)["provider"]), _only_when_fused(layers)
    compared = layers.outputs[layers.outputs["error"].notna()]
    for provider in compared["provider"].unique():
        rows = compared[compared["provider"] == provider]
        error, remedy = failed(rows)["error"].max(), None
        if provider in fused:
            text, remedy = (
                (
                    f"The model's outputs on {provider} have an error of {error:.2g}, but only when fused: "
                    "reading each node's output stops fusion, and hides the fault."
                ),
                Remedy.ISOLATE,
            )
        elif not math.isnan(error):
            text = f"The fault reaches the model's outputs on {provider}: their error is {error:.2g}."
        elif provider not in bad:
            continue
        elif rows["non_finite"].any():
            text = f"The model's outputs hold NaN or Inf too, on {provider} and the reference."
        elif (rows["exposed_error"] > rows["tolerance"]).any():
            text = f"{provider} is wrong only when each node's output is read: run as it is, the model agrees."
        else:
            text = f"The fault does not reach the model's outputs on {provider}."
        yield Finding(Kind.CAVEAT, text, remedy=remedy)


def _range(layers: "LayerErrors") -> Iterator[Finding]:
    large = rows_of(TensorRow, layers.table[layers.table["exceeds_float16"]].drop_duplicates("tensor"))
    for is_float16, meaning in (
        (True, "They are float16 here, and the CPU hides the overflow by computing in float32."),
        (False, "They would overflow if the model were converted."),
    ):
        if rows := [row for row in large if (row.type == "float16") == is_float16]:
            named = (f"'{shorten(r.tensor, 40)}' of node '{shorten(r.name, 40)}' ({r.magnitude:,.6g})" for r in rows)
            text = f"These pass float16's largest value, {FLOAT16_MAX:,.0f}: {listing(named, most=3)}. {meaning}"
            yield Finding(Kind.HAZARD, text, tuple(row.id for row in rows))
