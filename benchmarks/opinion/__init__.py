"""The third opinion against PyTorch, on the nodes that the hunt draws. Without PyTorch it is skipped."""

import importlib.util
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator

from oxinb.analyses.hunt.families import FAMILIES
from oxinb.analyses.hunt.trials import Trial
from oxinb.errors import OxinbError
from oxinb.execution.judging.disputes import dispute
from oxinb.execution.judging.evaluator import evaluate
from oxinb.graph.operators import quantises
from oxinb.graph.values import Array
from oxinb.model.model import graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host
from oxinb.runtime.session import run_once

SEED, DRAWS_PER_CHOICE = 2828, 8
_ALONE = {"before": 0, "after": 0}


def _differs(found: dict[str, Any], right: dict[str, Array], on_cpu: dict[str, Any], slack: int) -> bool:
    """In the type that the node gives. `slack` is in steps of that type, if it is an integer."""
    for name in found.keys() & right.keys():
        dtype = on_cpu[name].dtype
        first, second = (np.asarray(each[name]).astype(dtype).astype(float) for each in (found, right))
        limit = 2e-2 if dtype == np.float16 else 1e-3
        if first.shape != second.shape or not np.allclose(
            first, second, limit, limit + slack * (dtype.kind != "f"), equal_nan=True
        ):
            return True
    return False


def _outcomes(trial: Trial, cpu: Engine) -> list[str]:
    """Nothing for a draw that the CPU does not run, or that PyTorch does not have."""
    from benchmarks.opinion import pytorch

    try:
        graph = graph_of(trial.model)
        site, feeds = graph.site(graph.nodes[0]), trial.feeds
        values = {name: graph.read(weight) for name, weight in graph.weights.items()} | feeds
        right = dict(zip(site.node.output, pytorch.results(site, list(map(values.get, site.node.input))), strict=False))
        if not right or len(graph.nodes) > 1:
            return []
        on_cpu = run_once(cpu, graph, feeds)
    except (OxinbError, ValueError, IndexError):  # numpy's, for choices that do not go together
        return []
    if dispute(site, values):
        return ["compared", "sources differ"]
    evaluated: dict[str, Any] = {}
    with suppress(Exception):  # it is plain numpy, and raises whatever that does
        widened = {name: each.astype("f4") if each.dtype == np.float16 else each for name, each in values.items()}
        evaluated = dict(zip(graph.outputs, ReferenceEvaluator(graph.proto).run(None, widened), strict=True))
    sides = {"opinion": evaluate(site, feeds), "evaluator": evaluated, "CPU": on_cpu}
    # ONNX divides in the scale's type, and PyTorch does it here in float64.
    slack = quantises(site.node) and any(each.dtype == np.float16 for each in values.values())
    silent = [] if sides["opinion"] else ["no opinion"]
    return ["compared", *silent, *(name for name, found in sides.items() if _differs(found, right, on_cpu, slack))]


def _draws(op: str) -> int:
    """More for an operator that has more to choose."""
    trial = Trial.drawn(op, str(SEED))
    return DRAWS_PER_CHOICE * len(trial.choices) if trial else 0


def measure() -> dict[str, Any]:
    if not importlib.util.find_spec("torch"):
        print("opinion is skipped, because PyTorch is not installed.")
        return {}
    from benchmarks.opinion import pytorch

    cpu, counts = Engine.cpu(local_host(), "none"), dict[str, Counter[str]]()
    with warnings.catch_warnings(action="ignore"):
        for op in sorted(FAMILIES.keys() & pytorch.OPERATORS.keys()):
            for draw in range(_draws(op)):
                for outcome in _outcomes(Trial(op, f"{SEED}/{draw}", _ALONE), cpu):
                    counts.setdefault(outcome, Counter())[op.replace("com.microsoft.", "ms.")] += 1

    def tally(outcome: str) -> str:
        found = counts.get(outcome, Counter())
        print(outcome, found)
        return f"{found.total():,}, most in {', '.join(op for op, _ in found.most_common(3))}" if found else "0"

    return {
        "PyTorch": pytorch.VERSION,
        "nodes compared": f"{counts['compared'].total():,}",
        "operators": f"{len(counts['compared'])} of the hunt's {len(FAMILIES)}",
        "the third opinion differs from PyTorch": tally("opinion"),
        "it gives no answer": tally("no opinion"),
        "it says that sources differ": tally("sources differ"),
        "ONNX's evaluator by itself differs": tally("evaluator"),
        "the CPU differs": tally("CPU"),
    }
