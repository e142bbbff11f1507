"""Charts of where nodes run."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from oxinb.placement.result import Placement
from oxinb.placement.rows import TransferRow, directions
from oxinb.rows import rows_of
from oxinb.runtime.providers import CPU
from oxinb.views.charts import frame
from oxinb.views.palette import device_colour
from oxinb.wording import count, shorten, size

_MOST_ROWS, _MOST_TRANSFERS = 40, 20


def plot_operators(placement: Placement, ax: Axes | None = None) -> Axes:
    nodes = placement.nodes[placement.nodes["device"].isin([placement._device, CPU])]
    table = pd.crosstab(nodes["op"], nodes["device"]).reindex(columns=[placement._device, CPU], fill_value=0)
    table = table.sort_values([CPU, placement._device], ascending=False)
    if len(table) > _MOST_ROWS:
        rest = table[_MOST_ROWS - 1 :]
        table = pd.concat([table[: _MOST_ROWS - 1], rest.sum().to_frame(f"{len(rest)} other operators").T])
    ax = frame.axes_for(ax, len(table))
    if table.empty:
        frame.nothing_to_draw(ax, "Every node is folded away before placement.")
    else:
        rows = range(len(table))
        ax.barh(rows, table[CPU], 0.7, color=device_colour(CPU), hatch="///", edgecolor="white", lw=0, label="CPU")
        ax.barh(
            rows,
            table[placement._device],
            0.7,
            table[CPU],
            color=device_colour(placement._device),
            label=placement._taker,
        )
        for y, (on_directml, on_cpu) in enumerate(table.to_numpy()):
            text = f"{on_cpu} of {on_cpu + on_directml} on the CPU" if on_cpu else str(on_directml)
            frame.note(ax, text, on_directml + on_cpu, y)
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
    ax = frame.axes_for(ax, 1.5 * len(table) + 1)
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
        cause = f"due to {shorten(row.cause, 36)}" if row.cause_id else row.cause
        labels.append(f"{shorten(row.tensor, 44)}\n{cause}")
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
