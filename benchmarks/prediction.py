"""Predicted against observed placement: ONNX's node tests, random graphs and the public models. Needs DirectML."""

import itertools
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx

import oxinb
from benchmarks.random_graphs import random_model
from oxinb.backends.registry import engines_for
from oxinb.graph import walk
from oxinb.model.model import ModelLike, graph_of
from oxinb.paths import atomic_write, cache_dir
from scripts.public_models import PUBLIC_MODELS

_OLDER_ONNX = "onnx==1.16.2"  # its wheel ships the node tests at older opsets
_NEWEST_IR_VERSION = 13


def _nodes(placement: oxinb.Placement) -> Counter[tuple[str, str, str]]:
    """Nodes made from one of the file's are numbered in no fixed order, so they count by their origin."""
    placed = placement.nodes[placement.nodes["device"] != "removed"]
    return Counter(
        zip(placed["id"].str.partition(".")[0] if len(placed) else [], placed["op"], placed["device"], strict=True)
    )


def disagreement(model: ModelLike, provider: str = "directml") -> list[str] | None:
    """How the prediction differs from the observation; None where the runtime does not accept the model."""
    try:
        model = oxinb.load(model)
        observed = oxinb.place(model, observe=True, provider=provider)
    except oxinb.OxinbError:
        return None
    if observed._failure:
        return None
    seen, predicted = _nodes(observed), _nodes(oxinb.place(model, observe=False, provider=provider))
    sides = (("observed", seen - predicted), ("predicted", predicted - seen))
    return [f"{side} {op} on {device}" for side, nodes in sides for _, op, device in nodes.elements()]


def memcpy_counts(model: oxinb.Model) -> tuple[Counter[str], Counter[str]]:
    """The copies that oxinb predicts, and the Memcpy nodes of the runtime's fully optimised model."""
    transfers = oxinb.place(model, observe=False).transfers
    predicted = transfers.loc[transfers["memcpy"], "direction"]
    (engine,) = engines_for([oxinb.Provider("directml")])
    saved = engine.host.call("partition", setup=engine.setup(graph_of(model)), with_weights=False)["graph"]
    direction = {"MemcpyFromHost": "cpu->directml", "MemcpyToHost": "directml->cpu"}
    operators = (node.op_type for _, node in walk.nodes(onnx.load_from_string(saved).graph))
    return Counter(predicted), Counter(direction[op] for op in operators if op in direction)


def node_tests() -> Iterator[tuple[str, bytes]]:
    file = cache_dir() / "models" / f"node-tests-{onnx.__version__}.zip"
    if not file.exists():
        with atomic_write(file) as partial, zipfile.ZipFile(partial, "w") as tests:
            for name, data in itertools.chain(_current_node_tests(), _older_node_tests()):
                tests.writestr(name, data)
    with zipfile.ZipFile(file) as tests:
        yield from ((name, tests.read(name)) for name in tests.namelist())


def _current_node_tests() -> Iterator[tuple[str, bytes]]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        assert case.model
        case.model.ir_version = min(case.model.ir_version, _NEWEST_IR_VERSION)
        yield case.name, case.model.SerializeToString()


def _older_node_tests() -> Iterator[tuple[str, bytes]]:
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
        subprocess.check_call([*pip, "--python-version=3.11", "-d", folder, _OLDER_ONNX])
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            for name in wheel.namelist():
                if "/data/node/" in name and name.endswith("model.onnx"):
                    yield f"1.16/{name.split('/')[-2]}", wheel.read(name)


def _tally(models: Iterable[tuple[str, ModelLike]], provider: str, most: int | None = None) -> dict[str, Any]:
    outcomes = ((name, found) for name, model in models if (found := disagreement(model, provider)) is not None)
    accepted = dict(itertools.islice(outcomes, most))
    misses = {name: found for name, found in accepted.items() if found}
    print(misses, flush=True)
    return {
        "Accepted": len(accepted),
        "Equal, %": 100 - 100 * len(misses) / len(accepted),
        "Operators in the misses": sorted({node.split()[1] for found in misses.values() for node in found}),
    }


def agreement(provider: str, graphs: int) -> dict[str, Any]:
    return {
        "node tests": _tally(node_tests(), provider),
        "random graphs": _tally(((f"seed {seed}", random_model(seed)) for seed in itertools.count()), provider, graphs),
    }


def measure() -> dict[str, Any]:
    models = {name: oxinb.load(about.fetch()) for name, about in PUBLIC_MODELS.items()}
    right = sum(predicted == real for predicted, real in map(memcpy_counts, models.values()))
    return agreement("directml", 2000) | {
        "public models": _tally(models.items(), "directml"),
        "Public models whose copies are as predicted": f"{right} of {len(models)}",
    }
