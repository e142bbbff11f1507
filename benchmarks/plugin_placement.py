"""WebGPU's observed placement, against the devices and copies that the profiler sees. Needs `oxinb setup webgpu`."""

from collections import defaultdict
from typing import Any

import oxinb
from benchmarks.recordings import FED, public_model
from oxinb.model.model import ModelLike

_MODELS = ("ocr_classifier", "ocr_recogniser", "yolov8_detector", "magika", "silero", "minilm", "piper")


def against_profiler(model: ModelLike, **fed: Any) -> tuple[int, list[str], int, int]:
    """How many nodes ran; the operators of those that ran elsewhere than placed; the copies placed, and seen."""
    run = oxinb.profile(model, "webgpu", runs=1, **fed)
    assert run.placement
    seen, placed = defaultdict(set), defaultdict(set)
    for node_id, device in zip(run.table["id"], run.table["device"], strict=True):
        seen[node_id].add(device)
    nodes = run.placement.nodes[run.placement.nodes["device"] != "removed"]
    for sources, device in zip(nodes["sources"], nodes["device"], strict=True):
        for source in sources:
            placed[source].add(device)
    ran, operators = seen.keys() & placed.keys(), dict(zip(run.table["id"], run.table["op"], strict=True))
    elsewhere = sorted(operators[each] for each in ran if seen[each].isdisjoint(placed[each]))
    copies = run.operators["calls"][run.operators["op"].str.startswith("Memcpy")].sum()
    return len(ran), elsewhere, int(run.placement.transfers["memcpy"].sum()), int(copies)


def measure() -> dict[str, str]:
    ran, elsewhere, placed, seen = zip(
        *(against_profiler(public_model(name), **FED[name]) for name in _MODELS), strict=True
    )
    return {
        "nodes that ran as placed": f"{sum(ran) - sum(map(len, elsewhere)):,} of {sum(ran):,}",
        "copies placed, and seen": f"{sum(placed)} and {sum(seen)}",
    }
