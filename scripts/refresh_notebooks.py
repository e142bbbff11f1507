"""Runs the notebooks and stores their outputs, so that they can be read without a kernel.

It also renews the recordings that a notebook shows when there is no network.
"""

import sys
import tempfile
from typing import Any

import nbformat
from nbclient import NotebookClient

from oxinb.paths import bundled

_WIDGET = "application/vnd.jupyter.widget-view+json"
_RECORDED = {"09": {"two": "whisper-int8", "found": "ocr_detector-text"}}


def _without_widgets(outputs: list[Any]) -> list[Any]:
    """A widget is dead once its kernel is, and its still is an output of its own. A progress bar ends empty."""
    return [each for each in outputs if _WIDGET not in each.get("data", {}) and each.get("data") != {"text/plain": ""}]


def main(pattern: str = "") -> None:
    for path in sorted(bundled("notebooks").glob(f"{pattern}*.ipynb")):
        notebook = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
        files = {name: bundled("data") / "recorded" / each for name, each in _RECORDED.get(path.stem[:2], {}).items()}
        saving = (f"{name}.provenance.recorded or {name}.save({f'{file}.oxinb'!r})" for name, file in files.items())
        notebook.cells.append(nbformat.v4.new_code_cell("\n".join(saving)))  # type: ignore[no-untyped-call]
        with tempfile.TemporaryDirectory() as folder:
            resources = {"metadata": {"path": folder}}
            NotebookClient(notebook, record_timing=False, store_widget_state=False, resources=resources).execute()
        notebook.cells.pop()
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.outputs = _without_widgets(cell.outputs)
                for data in (each.data for each in cell.outputs if "image/png" in each.get("data", {})):
                    data.pop("image/svg+xml", None)  # the same chart, and larger
        nbformat.write(notebook, path)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main(*sys.argv[1:])
