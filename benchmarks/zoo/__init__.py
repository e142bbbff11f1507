"""Advice beside the usual recipes, on models of the size that people ship: `python -m benchmarks.zoo FOLDER [NAME...]`.

That needs a real GPU, and saves its recordings in FOLDER. `measure` quotes those in data/recorded.
"""

import json
from statistics import geometric_mean
from typing import Any

from oxinb.paths import bundled
from oxinb.results.result import RECORDED, load_run
from oxinb.wording import duration

TIMES = "zoo.json"


def measure() -> dict[str, Any]:
    found = json.loads((bundled("data") / "recorded" / TIMES).read_text("utf-8"))
    figures, gains, honesty = {}, dict[str, dict[str, float]](advice={}, reduced={}), []
    for name, own in found.items():
        recipe = min(own["usual"], key=own["usual"].get)
        usual = own["usual"][recipe]
        for kind, by_name in gains.items():
            row = own.get(kind, own["advice"])
            by_name[name] = usual / row["ms"]
            if kind in own:
                honesty.append(row["reported"] / row["ms"])
                figures[name if kind == "advice" else f"{name}, output reduced"] = {
                    "Advice": f"{duration(row['ms'])}: {row['best'].replace(' + ', ', ')}",
                    "Usual recipe": f"{duration(usual)}: {recipe}",
                    "Ratio": f"{by_name[name]:.2f}",
                }
    return {
        "on": str(load_run(f"{RECORDED}zoo-{next(iter(found))}").provenance),
        **figures,
        "Geometric mean": geometric_mean(gains["advice"].values()),
        "With two outputs reduced": geometric_mean(gains["reduced"].values()),
        "Reported time over the bare loop's": f"{min(honesty):.2f} to {max(honesty):.2f}",
    }
