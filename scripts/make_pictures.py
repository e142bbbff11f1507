"""Takes the README's screenshot. With a folder as argument, takes one of each public model in each theme instead."""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser

from scripts.browser import Lab, chromium, close_notebook, jupyter_lab, run_cell
from scripts.public_models import PUBLIC_MODELS

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"


def _screenshots(lab: Lab, browser: Browser, name: str, files: dict[str, Path]) -> None:
    about = PUBLIC_MODELS[name]
    (lab.folder / f"{name}.onnx").write_bytes(about.fetch().read_bytes())
    page = lab.notebook(browser, f"import oxinb\noxinb.explore('{name}.onnx', shapes={about.shapes})").page
    run_cell(page, 0)
    for theme, file in files.items():
        page.locator(".oxinb-graph svg").first.wait_for()
        if theme == "Dark":
            page.evaluate("void jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
        page.wait_for_timeout(2500)
        page.screenshot(path=file)
    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Light'})")
    close_notebook(page)


def main(folder: str = "") -> None:
    with tempfile.TemporaryDirectory() as scratch, jupyter_lab(Path(scratch)) as lab, chromium() as browser:
        if not folder:
            _screenshots(lab, browser, "piper", {"Light": PICTURES / "explorer.png"})
        for name in PUBLIC_MODELS if folder else ():
            _screenshots(
                lab, browser, name, {theme: Path(folder, f"{name}-{theme}.png") for theme in ("Light", "Dark")}
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
