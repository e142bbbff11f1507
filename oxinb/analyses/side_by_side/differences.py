"""What differs between separate runs, and the labels that follow from it."""

import math
from collections.abc import Callable, Sequence

import pandas as pd

from oxinb.analyses.compare.findings import measured
from oxinb.analyses.compare.result import Comparison
from oxinb.model.inputs.request import InputRow
from oxinb.placement.result import Placement
from oxinb.rows import rows_of
from oxinb.runtime.providers import CPU
from oxinb.wording import count, listing, shorten

ASPECT = "aspect"
_UNKNOWN = "not known"  # which differs from nothing


def _inputs(run: Comparison) -> str:
    return ", ".join(f"{row.name} {row.shape}" for row in rows_of(InputRow, run.inputs)) or "none"


def _providers(run: Comparison) -> str:
    return ", ".join(row.label for row in run._latencies if row.ran_on)


def _adapters(run: Comparison) -> str:
    return ", ".join(each.name for each in run.provenance.adapters) or "none"


def _placement(run: Comparison) -> str:
    if run.placement is None:
        return "none"
    on_directml, on_cpu = run.placement.counts.values()
    return f"{count(on_directml, 'node')} on {run.placement._taker}, {on_cpu:,} on the CPU ({run.placement.source})"


def _tolerances(run: Comparison) -> str:
    """The widest that was set. Not one that the model's own rounding has widened, which is an outcome."""
    limits = [row.tolerance for row in run._errors if row.passed is not None and row.tolerance != row.noise_tolerance]
    return f"{max(limits):g}" if limits else _UNKNOWN


# How a run was set up, the most telling first, and then what came of it.
_CONDITIONS: dict[str, Callable[[Comparison], str]] = {
    "inputs": _inputs,
    "providers": _providers,
    "adapter": _adapters,
    "driver": lambda run: ", ".join(each.driver for each in run.provenance.adapters) or "none",
    "runtime": lambda run: listing(
        dict.fromkeys([run.provenance.runtime, *(e.version for e in run.provenance.runtimes)])
    ),
    "processor": lambda run: run.provenance.processor,
    "power": lambda run: run.provenance.power,
    "Wine": lambda run: run.provenance.wine or "none",
    "system": lambda run: run.provenance.system,
    "input values": lambda run: listing(dict.fromkeys(run.inputs["values"])),
    "tolerance": _tolerances,
}
_OUTCOMES: dict[str, Callable[[Comparison], str]] = {
    "placement": _placement,
    "verdict": lambda run: {True: "agrees", False: "disagrees", None: "no verdict"}[run.passed],
}
_SELF_EXPLAINING = ("model", "inputs", "providers", "processor")


def aspects(runs: Sequence[Comparison]) -> dict[str, tuple[str, ...]]:
    """Those in which the runs differ, with each run's value."""
    return dict(_described(runs, _CONDITIONS | _OUTCOMES))


def model_names(runs: Sequence[Comparison]) -> tuple[str, ...]:
    """One name for each different model, by its content. A run that was saved without a hash has only its name."""
    first: dict[str, str] = {}
    names = [first.setdefault(run._model_hash, run.model) if run._model_hash else run.model for run in runs]
    shared = {name for name in first.values() if list(first.values()).count(name) > 1}
    return tuple(
        f"{name} ({run._model_hash[:8] or 'no hash'})" if name in shared else name
        for name, run in zip(names, runs, strict=True)
    )


def _described(
    runs: Sequence[Comparison], by: dict[str, Callable[[Comparison], str]]
) -> list[tuple[str, tuple[str, ...]]]:
    """The aspects in which they are known to differ."""
    found = [("model", model_names(runs)), *((aspect, tuple(map(describe, runs))) for aspect, describe in by.items())]
    return [(aspect, values) for aspect, values in found if len(set(values) - {_UNKNOWN}) > 1]


def differences_table(runs: Sequence[Comparison], labels: Sequence[str]) -> pd.DataFrame:
    rows = [*aspects(runs).items(), *((f"node '{name}'", devices) for name, devices in moved_nodes(runs))]
    return pd.DataFrame([[aspect, *values] for aspect, values in rows], columns=[ASPECT, *labels])


def overview_table(runs: Sequence[Comparison], labels: Sequence[str]) -> pd.DataFrame:
    rows = []
    for label, run in zip(labels, runs, strict=True):
        reference, last = run._latencies[0], measured(run)[-1]
        judged = (table["error"][table["passed"].notna()] for table in (run.errors, run.steps))
        error = max((each for errors in judged for each in errors), default=math.nan)
        on_cpu = run.placement.counts[CPU] if run.placement else math.nan
        cpu_ms = reference.median_ms if reference.ran_on == CPU else math.nan
        rows.append((label, _OUTCOMES["verdict"](run), error, last.label, last.median_ms, cpu_ms, on_cpu))
    return pd.DataFrame(rows, columns=["run", "verdict", "error", "provider", "median_ms", "cpu_ms", "cpu_nodes"])


def default_labels(runs: Sequence[Comparison]) -> tuple[str, ...]:
    """From as few conditions as tell the runs apart, with the run's number where none do."""
    parts: list[tuple[str, ...]] = [() for _ in runs]
    for aspect, values in _described(runs, _CONDITIONS):
        prefix = "" if aspect in _SELF_EXPLAINING else f"{aspect} "
        longer = [(*part, prefix + shorten(value, 40)) for part, value in zip(parts, values, strict=True)]
        if len(set(longer)) > len(set(parts)):
            parts = longer
    labels = [", ".join(part) for part in parts]
    return tuple(
        label if label != ASPECT and labels.count(label) == 1 else f"{label} run {number}".strip()
        for number, label in enumerate(labels, 1)
    )


def moved_nodes(runs: Sequence[Comparison]) -> list[tuple[str, list[str]]]:
    """The nodes that are on the GPU in one run and on the CPU in another: each name with its devices."""
    devices = [_devices(run.placement) if run.placement else {} for run in runs]
    seen = dict.fromkeys(key for each in devices for key in each)
    found = ((key, [each.get(key, "absent") for each in devices]) for key in seen)
    taking = {run.placement._device for run in runs if run.placement}
    return [(name, where) for (name, *_), where in found if CPU in where and taking.intersection(where)]


def _devices(placement: Placement) -> dict[tuple[str, str, int], str]:
    """By name, since ids shift when a model is edited. Namesakes are matched in order."""
    nodes = placement.nodes
    keys = zip(nodes["name"].tolist(), nodes["op"].tolist(), nodes.groupby(["name", "op"]).cumcount(), strict=True)
    return dict(zip(keys, nodes["device"].tolist(), strict=True))
