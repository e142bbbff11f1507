"""`python -m benchmarks [NAME...]` runs the benchmarks, and rewrites their figures in docs/figures.md."""

import importlib
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

import benchmarks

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


def main(names: list[str]) -> None:
    for name in names or [each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name != "__main__"]:
        module = importlib.import_module(f"benchmarks.{name}")
        if hasattr(module, "measure") and (figures := module.measure()):
            table = "\n".join(["| Figure | Value |", "|---|---|", *_rows(figures)])
            print(f"{name}\n{table}", flush=True)
            before, _, after = re.split(f"(?s)(<!-- {name} -->.*?<!-- end -->)", FIGURES.read_text("utf-8"))
            FIGURES.write_text(f"{before}<!-- {name} -->\n{table}\n<!-- end -->{after}", "utf-8", newline="\n")


main(sys.argv[1:])
