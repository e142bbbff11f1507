"""Charts as files, drawn without pyplot so that nothing shows up in a notebook or opens a window."""

import io
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from oxinb.errors import OxinbError
from oxinb.paths import PathLike, atomic_write
from oxinb.results.result import Result
from oxinb.views.charts.frame import OWN_FIGURE
from oxinb.wording import quoted

CHART_FORMATS = ("png", "svg", "pdf")


def chart_bytes(result: Result, name: str, format: str, dpi: int = 150) -> bytes:
    if format not in CHART_FORMATS:
        raise OxinbError(f"Charts are saved as {quoted(CHART_FORMATS)}, not '{format}'.")
    figure = Figure(layout="constrained")
    figure.set_label(OWN_FIGURE)
    result._charts()[name](figure.add_subplot())
    buffer = io.BytesIO()
    # Text stays text in SVG and PDF, where it can be searched.
    with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
        if format == "svg":  # the viewer's fonts draw it
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format=format, dpi=dpi)
    return buffer.getvalue()


def save_charts(result: Result, folder: PathLike, format: str) -> list[Path]:
    files = {name: Path(folder, f"{name}.{format}") for name in result._charts()}
    for name, file in files.items():
        data = chart_bytes(result, name, format)
        with atomic_write(file) as partial:
            partial.write_bytes(data)
    return list(files.values())
