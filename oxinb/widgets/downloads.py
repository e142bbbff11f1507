"""The file behind each of the explorer's download buttons."""

import shutil
import tempfile
from pathlib import Path

from oxinb.advice.result import Advice
from oxinb.analyses.isolate.result import Isolation
from oxinb.model.model import Model, graph_of
from oxinb.results.result import Result
from oxinb.views.export import chart_bytes, table_bytes
from oxinb.views.graph.svg import graph_svg
from oxinb.views.report import report_html
from oxinb.widgets.shown import Shown


def file_for(button: dict[str, str], result: Result, shown: Shown) -> tuple[str, bytes]:
    name, format = button["name"], button["format"]
    match button["action"]:
        case "chart":
            return f"{name}.{format}", chart_bytes(result, name, format)
        case "table":
            return f"{name}.{format}", table_bytes(result, name, format)
        case "graph" if shown.placement:
            return "graph.svg", graph_svg(shown.placement).encode()
        case "report":
            more = (each for each in shown.more.values() if each is not result)
            return "report.html", report_html(result, *more).encode()
    with tempfile.TemporaryDirectory() as folder:
        if button["action"] == "reproducer" and isinstance(result, Isolation):
            result.export(inside := Path(folder, "reproducer"))
            file = Path(shutil.make_archive(str(inside), "zip", inside))
        elif button["action"] == "model" and isinstance(result, Advice):
            candidate, inside = result.candidates[name], Path(folder, "fixed")
            Model.save(candidate, file := inside / "model.onnx")
            if candidate._saving_note(file.name) or graph_of(candidate).weight_files:
                (inside / "open.py").write_text(candidate.code, "utf-8")
                file = Path(shutil.make_archive(str(inside), "zip", inside))
        else:
            result.save(file := Path(folder, f"{result._kind}.oxinb"))
        return file.name, file.read_bytes()
