"""Real JupyterLab in the system's Chromium, for the tests, the benchmarks and the pictures."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlparse

import nbformat
import psutil
from playwright.sync_api import Browser, Page, Route, sync_playwright

_QUIET_CHROMIUM = ["--disable-background-networking", "--disable-component-update", "--disable-gpu", "--disable-quic"]
_START_SECONDS = 90


def find_chromium() -> str | None:
    names = (os.environ.get("OXINB_CHROMIUM", "chromium"), "chromium-browser", "google-chrome", "chrome", "msedge")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET_CHROMIUM)


@dataclass
class Watched:
    """A page, with its console errors and the outside requests that it was kept from making."""

    page: Page
    problems: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, browser: Browser, url: str) -> "Watched":
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        watched = cls(page)

        def refuse(route: Route) -> None:
            watched.problems.append(f"request to {route.request.url}")
            route.abort()

        page.set_default_timeout(_START_SECONDS * 1000)
        page.route(lambda address: urlparse(address).hostname not in (None, "127.0.0.1"), refuse)
        page.on("console", lambda entry: watched.problems.append(entry.text) if entry.type == "error" else None)
        page.on("pageerror", lambda error: watched.problems.append(str(error)))
        page.goto(url)
        return watched


@dataclass(frozen=True)
class Lab:
    folder: Path
    url: str
    token: str

    def notebook(self, browser: Browser, *cells: str) -> Watched:
        """Open a new notebook of these cells, once its kernel is ready."""
        name = secrets.token_hex(4)
        code = [nbformat.v4.new_code_cell(cell) for cell in cells]  # type: ignore[no-untyped-call]
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        notebook = nbformat.v4.new_notebook(cells=code, metadata=kernel)  # type: ignore[no-untyped-call]
        nbformat.write(notebook, self.folder / f"{name}.ipynb")  # type: ignore[no-untyped-call]
        return self.reopen(browser, name)

    def reopen(self, browser: Browser, name: str) -> Watched:
        address = f"{self.url}doc/workspaces/{name}/tree/{name}.ipynb?token={self.token}"
        watched = Watched.open(browser, address)
        wait_for_kernel(watched.page)
        watched.page.evaluate("jupyterapp.shell.collapseLeft()")
        return watched


def wait_for_kernel(page: Page) -> None:
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'")


def run_cell(page: Page, index: int) -> None:
    """Starts the cell, and does not wait for it."""
    page.evaluate(
        """index => {
            jupyterapp.shell.currentWidget.content.activeCellIndex = index;
            jupyterapp.commands.execute("notebook:run-cell");
        }""",
        index,
    )


def close_notebook(page: Page) -> None:
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.close()


@contextmanager
def jupyter_lab(folder: Path) -> Iterator[Lab]:
    """A server of its own, with settings of its own, started as a user starts it."""
    home, token = folder / ".jupyter", secrets.token_hex(16)
    settings = {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }
    for name, values in settings.items():
        file = home / "lab" / "user-settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values), "utf-8")
    shutil.rmtree(home / "runtime", ignore_errors=True)  # of an earlier server in this folder
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--IdentityProvider.token={token}"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"),
    ]
    folders = {"CONFIG": home, "DATA": home / "data", "RUNTIME": home / "runtime"}
    with (folder / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "oxinb", "lab", str(folder), *options],
            env=os.environ | {f"JUPYTER_{name}_DIR": str(each) for name, each in folders.items()},
            stdout=log,
            stderr=log,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not list(home.glob("runtime/jpserver-*-open.html")):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"JupyterLab did not start: {(folder / 'server.log').read_text('utf-8')}")
            time.sleep(0.2)
        about = json.loads(next(home.glob("runtime/jpserver-*.json")).read_text("utf-8"))
        yield Lab(folder, about["url"], token)
    finally:
        family = psutil.Process(server.pid).children(recursive=True) if server.poll() is None else []
        server.terminate()
        server.wait()
        for straggler in psutil.wait_procs(family, 5)[1]:
            straggler.kill()
