"""Compares each tensor of a changed file with the original's tensor of the same name, both on the CPU."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from oxinb.activity import Report, stop_if_cancelled
from oxinb.analyses.layers.rows import TensorRow, judge_tensors
from oxinb.errors import OxinbError
from oxinb.execution.exposing.pieces import Piece, Pieces
from oxinb.execution.exposing.tracks import Track
from oxinb.execution.judging.difference import difference, magnitude
from oxinb.execution.judging.judge import Judge
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, is_float, numpy_type
from oxinb.model.inputs.request import Inputs, shapes_of
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost

ORIGINAL, CHANGED = "the original", "the changed file"


def changed_tensors(
    original: ModelGraph, changed: ModelGraph, fed: Inputs, cpu: Engine, judge: Judge, memory: float, report: Report
) -> pd.DataFrame:
    """Build `LayerErrors.table` for the changed file's nodes. It ends where either file turns random."""
    own = Track(cpu, Pieces(changed, fed.shapes), fed.feeds)
    feeds = _feeds_for_original(original, changed, fed.feeds)
    reference = Track(cpu, Pieces(original, shapes_of(feeds)), feeds)
    shared = _tensor_names(own.pieces) & _tensor_names(reference.pieces)
    ahead, expected = _shared_values(reference, shared, memory / 2), dict[str, Any]()
    rows: list[TensorRow] = []
    for piece in _walk_until_random(own, memory / 2):
        report("Comparing with the original", len(rows) / max(len(shared), 1))
        for node, tensor in ((maker, name) for maker in piece.nodes for name in maker.output if name in shared):
            stop_if_cancelled()
            while tensor not in expected and (further := next(ahead, None)) is not None:
                expected |= further
            if _are_comparable(wanted := expected.pop(tensor, None), value := own.values[tensor]):
                rows.append(_row(changed, node.name, tensor, wanted, value, cpu))
    return judge_tensors(judge, table_of(TensorRow, rows))


def _tensor_names(pieces: Pieces) -> set[str]:
    return {name for node in pieces.nodes for name in node.output if name}


def _feeds_for_original(original: ModelGraph, changed: ModelGraph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Convert feeds to the original's names and types.

    If one input is left over on each side, the two are taken to be the same, as in `compare_models`.
    """
    missing, extra = original.inputs.keys() - feeds.keys(), changed.inputs.keys() - original.inputs.keys()
    if len(missing) > 1 or len(missing) != len(extra):
        raise OxinbError("The two files have different inputs, so their tensors cannot be held against each other.")
    found = dict(feeds) | {name: feeds[other] for name, other in zip(missing, extra, strict=True)}
    for name, declared in original.inputs.items():
        if isinstance(value := found[name], np.ndarray) and declared.kind == "tensor":
            found[name] = value.astype(numpy_type(declared.element), copy=False)
    return found


def _walk_until_random(track: Track, memory: float) -> Iterator[Piece]:
    try:
        yield from takewhile(lambda piece: not piece.random, track.walk(memory))
    except (RuntimeFailure, WorkerLost) as error:
        raise OxinbError(f"One of the two files cannot be run with its tensors exposed. {error}") from error


def _shared_values(track: Track, shared: set[str], memory: float) -> Iterator[dict[str, Any]]:
    for piece in _walk_until_random(track, memory):
        yield {name: track.values[name] for name in piece.tensors if name in shared}


def _are_comparable(wanted: Any, value: Any) -> bool:
    """Whether two values have one shape and kind of number. If not, the name has been given to something else."""
    are_arrays = isinstance(wanted, np.ndarray) and isinstance(value, np.ndarray)
    return bool(are_arrays and wanted.shape == value.shape and is_float(wanted.dtype) == is_float(value.dtype))


def _row(graph: ModelGraph, id: str, tensor: str, wanted: Array, value: Array, cpu: Engine) -> TensorRow:
    found = replace(difference(wanted, value.astype(wanted.dtype), local=False), type=value.dtype.name)
    node = graph.file_nodes[id]
    return TensorRow(
        provider=CHANGED,
        ran_on=cpu.runs_on,
        id=id,
        name=node.name,
        op=node.op,
        tensor=tensor,
        type=found.type,
        shape=str(list(value.shape)),
        error=found.error,
        isolated_error=math.nan,
        significant_error=found.error,
        max_abs=found.max_abs,
        nan=found.nan,
        inf=found.inf,
        turns_non_finite=False,
        magnitude=magnitude(value),
        exceeds_float16=False,
        finding=found.finding,
    )
