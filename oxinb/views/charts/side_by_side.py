"""Charts of separate runs together."""

import pandas as pd
from matplotlib.axes import Axes

from oxinb.analyses.compare.findings import measured
from oxinb.analyses.side_by_side import findings
from oxinb.analyses.side_by_side.side_by_side import SideBySide
from oxinb.rows import grouped
from oxinb.views.charts import frame
from oxinb.views.charts.error import error_dots, tested, worst
from oxinb.views.charts.latency import median_bars


def plot_latency(both: SideBySide, ax: Axes | None = None) -> Axes:
    pairs = ((label, row) for label, run in both._labelled().items() for row in measured(run))
    bars = [pair for same_device in grouped(pairs, lambda pair: pair[1].ran_on).values() for pair in same_device]
    ax = median_bars(ax, [row for _, row in bars], [f"{row.label}\n{label}" for label, row in bars])
    return frame.finish(ax, findings.latency_changes(both)[0], both, findings.caveats(both))


def plot_error(both: SideBySide, ax: Axes | None = None) -> Axes:
    tables = []
    for label, run in both._labelled().items():
        rows = tested(run)
        tables.append(rows.assign(label=[each.replace("\n", ", ") + f"\n{label}" for each in rows["label"]]))
    rows, caveat = worst(pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True))
    ax = error_dots(ax, rows, "No run compared any output.")
    return frame.finish(ax, findings.agreement(both), both, f"Each run has its own reference. {caveat}")
