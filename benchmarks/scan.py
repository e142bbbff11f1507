"""500 small models, scanned serially and on a Dask cluster of two workers, of which one is then killed."""

import os
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import distributed
import onnx
import psutil

import oxinb
from oxinb.activity import Watcher, watched_by

MODELS = 500
_OPS = ("Relu", "Tanh", "Sigmoid", "Softmax", "Abs", "Round", "Gelu", "Mish", "Det")


def _write(folder: Path) -> None:
    """Chains that all differ; every fiftieth file is cut short."""
    chance = random.Random(0)
    for number in range(MODELS):
        ops = chance.choices(_OPS, k=chance.randint(1, 4))
        body = " ".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(ops))
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : {chance.randint(20, 22)}]> '
            f"g (float[{number + 1}, 3, 3, 3, 3, 3, 3] v0) => (float[] v{len(ops)}) {{ {body} }}"
        )
        (folder / f"{number:03}.onnx").write_bytes(model.SerializeToString()[: None if number % 50 else 20])


def _timed(folder: Path, executor: Any = None, victim: int | None = None) -> tuple[oxinb.Scan, float]:
    victims = [psutil.Process(victim)] if victim else []

    def report(_name: str, fraction: float) -> None:
        if victims and fraction > 0.4:
            victims.pop().kill()

    start = time.perf_counter()
    with watched_by(Watcher(report)):
        run = oxinb.scan(folder, observe=False, executor=executor)
    assert not victims
    return run, time.perf_counter() - start


def measure() -> dict[str, Any]:
    dask: Any = distributed
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with tempfile.TemporaryDirectory() as name:
        _write(folder := Path(name))
        serial, seconds = _timed(folder)
        figures: dict[str, Any] = {
            "on": str(serial.provenance),
            "rows": [f"{number} {status}" for status, number in serial.table["status"].value_counts().items()],
            "models with a fallback": int((serial.table["fallbacks"] > 0).sum()),
            "serial, seconds": seconds,
        }
        with dask.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, dask.Client(cluster) as client:
            victim = min(client.run(os.getpid).values())
            for label, pid in (("two workers", None), ("two workers, one killed at 40%", victim)):
                run, taken = _timed(folder, client, pid)
                same = run.table.equals(serial.table) and run.causes.equals(serial.causes)
                figures[label] = {"same tables": same, "time against serial": taken / seconds}
    return figures
