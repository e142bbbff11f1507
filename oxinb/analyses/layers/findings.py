"""Per-layer errors in sentences."""

import math
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.analyses.layers.rows import FLOAT16_MAX
from oxinb.analyses.layers.whole import ISOLATE
from oxinb.wording import count, listing, shorten

if TYPE_CHECKING:
    from oxinb.analyses.layers.result import LayerErrors


def failed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["passed"].eq(False)]


def shown_errors(rows: pd.DataFrame) -> "pd.Series[float]":
    """A NaN or Inf that the reference shares is no difference, but must be seen."""
    return rows["error"].mask(rows["turns_non_finite"], math.inf)


def findings(layers: "LayerErrors") -> list[str]:
    sentences = [*layers._absences, headline(layers), *_survival(layers), *_range(layers)]
    table = layers.table
    if rounding := int((table["passed"].eq(True) & (table["error"] > table["tolerance"])).sum()):
        sentences.append(
            f"Beyond the tolerance only through rounding, where sums cancel or values are quantised: "
            f"{count(rounding, 'tensor')}."
        )
    if table["finding"].str.startswith("random").any():
        sentences.append("Random nodes are not tested: every provider is given the reference's random values.")
    return [*sentences, *layers._notes]


def headline(layers: "LayerErrors") -> str:
    table = layers.table
    bad, tested = failed(table), table[table["error"].notna()]
    if len(bad):
        row = bad[:1].to_dict("records")[0]
        where = layers._reference if row["finding"].startswith(("not tested", "nothing")) else row["provider"]
        if row["turns_non_finite"]:
            what = "gains " + listing(f"{row[kind.lower()]:,} {kind}" for kind in ("NaN", "Inf") if row[kind.lower()])
            what += f", as it does on {layers._reference}" if math.isfinite(row["error"]) else ""
        elif math.isinf(row["error"]) and row["finding"]:
            what = f"differs from {layers._reference}'s: {row['finding']}"
        else:
            what = f"has an error of {row['error']:.2g} against {layers._reference}, tolerance {row['tolerance']:.2g}"
            if not math.isnan(row["isolated_error"]):
                what += f"; the node alone gives {row['isolated_error']:.2g}"
        node, tensor = shorten(row["name"], 60), shorten(row["tensor"], 40)
        return f"The first bad node on {where} is '{node}' ({row['op']}): '{tensor}' {what}."
    if fused := _only_when_fused(layers):
        return f"{listing(fused)} is wrong only when fused: with its tensors exposed, no node is bad."
    if tested.empty and table["finding"].str.endswith("could not run").any():
        return "No tensors were compared."
    if tested.empty:
        return f"No tensors were compared. On {layers._reference}, no node turns finite inputs into NaN or Inf."
    return (
        f"No bad node: {listing(tested['provider'].unique())} agrees with {layers._reference} on "
        f"{count(tested['tensor'].nunique(), 'tensor')}. "
        f"The largest significant error is {tested['significant_error'].max():.2g}."
    )


def _only_when_fused(layers: "LayerErrors") -> list[str]:
    wrong = failed(layers.outputs)
    return list(wrong["provider"][wrong["exposed_error"] <= wrong["tolerance"]].unique())


def _survival(layers: "LayerErrors") -> list[str]:
    """What the model does as it is, because exposing its tensors makes it another program."""
    sentences, bad, fused = [], set(failed(layers.table)["provider"]), _only_when_fused(layers)
    compared = layers.outputs[layers.outputs["error"].notna()]
    for provider in compared["provider"].unique():
        rows = compared[compared["provider"] == provider]
        wrong = failed(rows)
        if provider in fused:
            sentences.append(
                f"The model's outputs on {provider} have an error of {wrong['error'].max():.2g}, but only when fused: "
                f"exposing tensors stops fusion and hides the fault. {ISOLATE}"
            )
        elif len(wrong):
            sentences.append(
                f"The unexposed model is wrong on {provider} too: its error is {wrong['error'].max():.2g}."
            )
        elif provider not in bad:
            continue
        elif rows["non_finite"].any():
            sentences.append(f"The unexposed model's outputs hold NaN or Inf too, on {provider} and the reference.")
        elif (rows["exposed_error"] > rows["tolerance"]).any():
            sentences.append(f"{provider} is wrong only when exposed: the unexposed model's outputs agree.")
        else:
            sentences.append(f"The fault does not reach the outputs on {provider}, whether exposed or not.")
    return sentences


def _range(layers: "LayerErrors") -> list[str]:
    large = layers.table[layers.table["exceeds_float16"]].drop_duplicates("tensor")
    sentences = []
    for is_float16, rows in reversed(list(large.groupby(large["type"] == "float16"))):
        named = listing(
            (
                f"'{shorten(row['tensor'], 40)}' of node '{shorten(row['name'], 40)}' ({row['magnitude']:,.6g})"
                for row in rows.to_dict("records")
            ),
            most=3,
        )
        meaning = (
            "They are float16 here, and the CPU hides the overflow by computing in float32."
            if is_float16
            else "They would overflow if the model were converted."
        )
        sentences.append(f"Tensors that exceed float16's range of {FLOAT16_MAX:,.0f}: {named}. {meaning}")
    return sentences
