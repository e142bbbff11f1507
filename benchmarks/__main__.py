"""`python -m benchmarks [NAME...]` runs the benchmarks, and rewrites their tables in docs/reference/figures.md.

`NAME=ARGUMENT` passes an argument to a benchmark's `measure`, as in `hunt=500`.
"""

import multiprocessing
import pkgutil
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import benchmarks
from benchmarks.by_name import figures_of
from benchmarks.table import Figures, markdown

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "figures.md"


def _write(name: str, figures: Figures) -> None:
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=PAGE.parent, text=True).strip()
    print(table := markdown(figures, commit), flush=True)
    before, _, after = re.split(f"(?s)(<!-- {name} -->.*?<!-- end -->)", PAGE.read_text("utf-8"))
    PAGE.write_text(f"{before}<!-- {name} -->\n{table}\n<!-- end -->{after}", "utf-8", newline="\n")


def _succeeds(name: str, *arguments: str) -> bool:
    """Run it in a fresh Python, so that none inherits another's memory, and one that fails does not end the rest."""
    start = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job = pool.submit(figures_of, name, *arguments)
    if error := job.exception():
        sys.excepthook(type(error), error, error.__traceback__)
    elif figures := job.result():
        print(f"{name}, in {(time.monotonic() - start) / 60:.1f} minutes")
        _write(name, figures)
    return not error


def main(names: list[str]) -> None:
    """One at a time, since most measure time or work to a budget of it."""
    names = names or [each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name != "__main__"]
    if failed := [name for name in names if not _succeeds(*name.split("="))]:
        sys.exit(f"These failed, and keep their earlier figures: {', '.join(failed)}.")


main(sys.argv[1:])
