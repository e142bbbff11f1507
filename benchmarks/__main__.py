"""`python -m benchmarks [NAME...]` runs the benchmarks, and rewrites their figures in docs/figures.md."""

import multiprocessing
import pkgutil
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import benchmarks
from benchmarks.by_name import figures_of

FIGURES = Path(__file__).parents[1] / "docs" / "figures.md"


def _rows(figures: dict[str, Any], prefix: str = "") -> list[str]:
    rows = []
    for name, value in figures.items():
        if isinstance(value, dict) and value:
            rows += _rows(value, f"{prefix}{name}: ")
        else:
            text = f"{value:.4g}" if isinstance(value, float) else value
            rows.append(f"| {prefix}{name} | {', '.join(text) or 'none' if isinstance(text, list | dict) else text} |")
    return rows


def _write(name: str, figures: dict[str, Any]) -> None:
    table = "\n".join(["| Figure | Value |", "|---|---|", *_rows(figures)])
    print(table, flush=True)
    before, _, after = re.split(f"(?s)(<!-- {name} -->.*?<!-- end -->)", FIGURES.read_text("utf-8"))
    FIGURES.write_text(f"{before}<!-- {name} -->\n{table}\n<!-- end -->{after}", "utf-8", newline="\n")


def _succeeds(name: str) -> bool:
    """In a fresh Python, so that none inherits another's memory, and one that fails does not end the rest."""
    start = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job = pool.submit(figures_of, name)
    if error := job.exception():
        sys.excepthook(type(error), error, error.__traceback__)
    elif figures := job.result():
        print(f"{name}, in {(time.monotonic() - start) / 60:.1f} minutes")
        _write(name, figures)
    return not error


def main(names: list[str]) -> None:
    """One at a time, since most measure time or work to a budget of it."""
    names = names or [each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name != "__main__"]
    if failed := [each for each in names if not _succeeds(each)]:
        sys.exit(f"These failed, and keep their earlier figures: {', '.join(failed)}.")


main(sys.argv[1:])
