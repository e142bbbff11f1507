"""How much of an unfused call on DirectML the parts of a profile account for, in the recordings from a GPU."""

import oxinb
from benchmarks.recordings import PROFILED
from oxinb.results.result import RECORDED


def measure() -> dict[str, str]:
    figures = {}
    for name in PROFILED:
        run = oxinb.load_run(f"{RECORDED}{name}-profile")
        parts = run.parts.set_index("part")["share"]
        figures["on"] = str(run.provenance)
        figures[name] = f"{parts.sum():.0%} of {run.unfused_ms:.3g} ms; most is {parts.idxmax()}"
    return figures
