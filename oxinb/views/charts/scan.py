"""The chart of a scan."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from oxinb.analyses.scan.result import Scan
from oxinb.analyses.scan.rows import SharedCause
from oxinb.rows import rows_of
from oxinb.runtime.providers import CPU
from oxinb.views.charts import frame
from oxinb.views.palette import device_colour
from oxinb.wording import count

_MOST_BARS = 20


def plot_causes(scan: Scan, ax: Axes | None = None) -> Axes:
    table = scan.causes[:_MOST_BARS]
    ax = frame.axes_for(ax, max(len(table), 2))
    if table.empty:
        frame.nothing_to_draw(ax, "No cause of fallback was found.")
        return frame.finish(ax, scan._headline, scan)
    rows, alone, colour = range(len(table)), table["only_cause"], device_colour(CPU)
    ax.barh(rows, alone, 0.6, color=colour, label="the only cause")
    ax.barh(rows, table["models"] - alone, 0.6, left=alone, color=colour, alpha=0.4, label="one of several")
    for y, row in enumerate(rows_of(SharedCause, table)):
        frame.note(ax, count(row.nodes, "node"), row.models, y)
    frame.label_rows(ax, list(table["op"] + ": " + table["reason"]))
    ax.set_xlim(0, 1.25 * table["models"].max())
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("models")
    frame.legend(ax)
    hidden = len(scan.causes) - len(table)
    return frame.finish(ax, scan._headline, scan, f"Not shown: {count(hidden, 'lesser cause')}." if hidden else "")
