"""The chart of what `advise` tried."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from oxinb.advice.candidate import STAY_ON_CPU
from oxinb.advice.result import Advice
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.views.charts import frame
from oxinb.views.charts.latency import median_bars
from oxinb.views.palette import device_colour
from oxinb.wording import count


def plot_candidates(advice: Advice, ax: Axes | None = None) -> Axes:
    table = advice.table.dropna(subset="median_ms" if advice._timed else "cpu_nodes")
    labels = list(table["candidate"] + "\n" + table["status"])
    if advice._timed:
        rows = table.assign(ran_on=[CPU if name == STAY_ON_CPU else DIRECTML for name in table["candidate"]])
        ax = median_bars(ax, rows.to_dict("records"), labels)
        return frame.finish(ax, advice._findings()[0], advice)
    ax = frame.axes_for(ax, 2 * len(table))
    ax.barh(range(len(table)), table["cpu_nodes"], 0.6, color=device_colour(CPU))
    for y, row in enumerate(table.to_dict("records")):
        words = f"{row['cpu_nodes']:.0f}; {count(int(row['warnings']), 'warning')}; DirectML: {row['directml']}"
        frame.note(ax, words, row["cpu_nodes"], y)
    frame.label_rows(ax, labels)
    ax.set_xlim(0, 2 * max([1, *table["cpu_nodes"]]))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("nodes on the CPU")
    return frame.finish(ax, advice._findings()[0], advice, "Speed was not measured.")
