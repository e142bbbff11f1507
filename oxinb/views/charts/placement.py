"""Charts of where nodes run."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from oxinb.placement.result import Placement
from oxinb.placement.rows import TransferRow, directions
from oxinb.rows import rows_of
from oxinb.runtime.providers import CPU
from oxinb.views.charts import frame
from oxinb.views.palette import HARMLESS, device_colour
from oxinb.wording import count, shorten, size

_MOST_ROWS, _MOST_TRANSFERS = 14, 10
_SHAPES = "shapes"


def plot_operators(placement: Placement, ax: Axes | None = None) -> Axes:
    nodes = placement.nodes[placement.nodes["device"].isin([placement._device, CPU])]
    kinds = nodes["device"].mask((nodes["device"] == CPU) & ~nodes["real_work"], _SHAPES)
    order = [CPU, placement._device, _SHAPES]
    table = pd.crosstab(nodes["op"], kinds).reindex(columns=order, fill_value=0).sort_values(order, ascending=False)
    if len(table) > _MOST_ROWS:
        rest = table[_MOST_ROWS - 1 :]
        table = pd.concat([table[: _MOST_ROWS - 1], rest.sum().to_frame(f"{len(rest)} other operators").T])
    ax = frame.axes_for(ax, len(table))
    if table.empty:
        frame.nothing_to_draw(ax, "Every node is folded away before placement.")
    else:
        styles: dict[str, dict[str, Any]] = {
            CPU: {
                "color": device_colour(CPU),
                "hatch": "///",
                "edgecolor": "white",
                "lw": 0,
                "label": "falls to the CPU",
            },
            placement._device: {"color": device_colour(placement._device), "label": placement._taker},
            _SHAPES: {"color": HARMLESS, "label": "CPU, only on shapes (harmless)"},
        }
        lefts = table.cumsum(axis=1) - table
        for kind in (each for each in order if table[each].any()):
            ax.barh(range(len(table)), table[kind], 0.7, lefts[kind], **styles[kind])
        for y, (fallbacks, on_device, on_shapes) in enumerate(table.to_numpy()):
            total = fallbacks + on_device + on_shapes
            frame.note(ax, f"{fallbacks} of {total} on the CPU" if fallbacks else str(total), total, y)
        frame.label_rows(ax, list(table.index))
        ax.set_xlim(0, 1.35 * table.sum(axis=1).max())
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("nodes")
        frame.legend(ax)
    return frame.finish(ax, placement._sentences()[0], placement, placement._caveat)


def plot_transfers(placement: Placement, ax: Axes | None = None) -> Axes:
    transfers = placement.transfers
    # Those of unknown size may be the largest, so they get up to half of the rows.
    spare = transfers.index[transfers["bytes"].isna()][
        max(_MOST_TRANSFERS // 2, _MOST_TRANSFERS - transfers["bytes"].count()) :
    ]
    table = (
        transfers.drop(spare)
        .sort_values("bytes", ascending=False, kind="stable", na_position="first")[:_MOST_TRANSFERS]
        .reset_index(drop=True)
    )
    ax = frame.axes_for(ax, 1.2 * len(table) + 1)
    if table.empty:
        frame.nothing_to_draw(ax, placement._sentences()[0])
        finding = f"Nothing is copied between CPU and GPU memory ({_source(placement)})."
        return frame.finish(ax, finding, placement, placement._caveat)
    upload, download = directions(placement._device)
    for direction, device, hatch, label in (
        (download, CPU, "///", "to the CPU"),
        (upload, placement._device, "", f"to {placement._taker}"),
    ):
        if len(rows := table[table["direction"] == direction]):
            widths, colour = rows["bytes"].fillna(0), device_colour(device)
            ax.barh(rows.index, widths, 0.7, color=colour, hatch=hatch, edgecolor="white", lw=0, label=label)
    labels = []
    for y, row in enumerate(rows_of(TransferRow, table)):
        text = size(row.bytes) + " each iteration" * row.per_iteration
        frame.note(ax, text, 0 if pd.isna(row.bytes) else row.bytes, y)
        cause = f"due to {shorten(row.cause, 25)}" if row.cause_id else row.cause
        labels.append(f"{shorten(row.tensor, 32)}\n{cause}")
    frame.label_rows(ax, labels)
    ax.set_xlim(0, max(1.45 * table["bytes"].fillna(0).max(), 4))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter(EngFormatter("B", usetex=False, useMathText=False))
    ax.set_xlabel("size of the copy")
    frame.legend(ax)
    caveat = f"The largest {len(table)} of {len(transfers):,} copies." if len(table) < len(transfers) else ""
    return frame.finish(ax, _transfer_finding(placement), placement, f"{caveat} {placement._caveat}".strip())


def _transfer_finding(placement: Placement) -> str:
    transfers = placement.transfers
    known = transfers["bytes"].dropna()
    total = size(known.sum() if len(known) else None)
    if len(known) and (len(known) < len(transfers) or transfers["per_iteration"].any()):
        total = f"at least {total}"
    inside = int((transfers["cause_id"] != "").sum())
    return (
        f"{count(len(transfers), 'copy', 'copies')} between CPU and GPU memory ({total}), "
        f"{inside or 'none'} of them inside the model ({_source(placement)})."
    )


def _source(placement: Placement) -> str:
    return f"{placement.source} for {placement._taker}" if placement.target else placement.source
