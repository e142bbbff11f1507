"""The pass through a model's pieces."""

import math
from typing import Any

import pandas as pd

from oxinb.activity import Report
from oxinb.analyses.layers.float32 import has_float16, widened_value
from oxinb.analyses.layers.pieces import Piece, Pieces, Values
from oxinb.analyses.layers.rows import COLUMNS, Rows, magnitude
from oxinb.analyses.layers.tracks import Track
from oxinb.analyses.layers.whole import ISOLATE, Whole
from oxinb.errors import OxinbError
from oxinb.execution.difference import difference
from oxinb.graph import walk
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU, Provider
from oxinb.wording import count

_COPIES_IN_WORKER = 6  # the runtime's arena and other layouts take several times the tensors' own size
_OUTPUT_COLUMNS = ["provider", "output", "type", "error", "exposed_error", "non_finite"]


class Lockstep:
    """Takes all providers through the model together, so that a tensor can be dropped once it is compared."""

    def __init__(self, model: Model, fed: Inputs, wholes: list[Whole], *, quantised: bool) -> None:
        self._model, self._wholes = model, wholes
        self._pieces = pieces = Pieces(model._copy, fed.shapes)
        first = wholes[0]
        self._reference = Track(first.engine, pieces, model._file_names, dict(fed.feeds))
        self._wide = None
        if has_float16(pieces.copy.proto):
            feeds = {name: widened_value(value) for name, value in fed.feeds.items()}
            self._wide = Track(Engine(first.engine.host, Provider(CPU)), pieces, {}, feeds, in_float32=True)
        self._rows = []
        for each in wholes[1:] or wholes:
            untested = "not tested: fell back to the CPU" if each.cause else "no reference" if first.cause else ""
            own = each is not first and not each.cause
            track = Track(each.engine, pieces, model._file_names, dict(fed.feeds)) if own else None
            untested = untested or ("" if own else "nothing to compare with")
            self._rows.append(Rows(model, each.engine, track, self._reference, untested=untested, quantised=quantised))
        self._others = [each.track for each in self._rows if each.track] + ([self._wide] if self._wide else [])
        self._exposed_errors: dict[tuple[str, str], float] = {}

    def table(self, memory: float, report: Report, *, isolated: bool) -> pd.DataFrame:
        rows: list[dict[str, Any]] = []
        done, total = 0, len(self._pieces.nodes)
        for piece in self._pieces.within(memory / (1 + len(self._others) + isolated + _COPIES_IN_WORKER)):
            report(f"Comparing node {done + 1:,} of {total:,}", done / total)
            self._advance(piece)
            magnitudes = {name: magnitude(self._widest(name)) for name in piece.tensors}
            isolating = isolated and not self._wholes[0].cause
            by_provider = [each.of(piece, magnitudes, isolated=isolating) for each in self._rows]
            rows += [row for same_tensor in zip(*by_provider, strict=True) for row in same_tensor]
            self._compare_outputs(piece)
            for track in (self._reference, *self._others):
                track.forget(piece)
            done += len(piece.nodes)
        return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)

    def outputs(self) -> pd.DataFrame:
        first, rows = self._wholes[0], []
        for each in self._wholes[1:] or self._wholes:
            label = each.engine.provider.label
            comparable = each is not first and first.repeats and not (first.cause or each.cause)
            for name, value in each.outputs.items():
                found, exposed = (
                    difference(first.outputs[name], value),
                    self._exposed_errors.get((label, name), math.nan),
                )
                errors = (found.error, exposed) if comparable else (math.nan, math.nan)
                rows.append((label, name, found.type, *errors, found.nan + found.inf))
        return pd.DataFrame(rows, columns=_OUTPUT_COLUMNS)

    def absences(self) -> list[str]:
        sentences = [
            f"'{each.engine.provider.label}' was not tested: it fell back to the CPU. {each.cause}"
            for each in self._wholes
            if each.cause
        ]
        for each in self._rows:
            label = each.engine.provider.label
            if each.track and each.track.failure:
                sentences.append(
                    f"'{label}' runs the model, and fails only when exposed, so later tensors were not tested. "
                    f"{each.track.failure} {ISOLATE}"
                )
            if each.track and each.track.failure_alone:
                sentences.append(f"Some isolated errors of '{label}' are missing. {each.track.failure_alone}")
        return sentences

    def notes(self) -> list[str]:
        sentences = []
        if inner := sum(path != walk.MAIN for path, _ in walk.nodes(self._pieces.copy.proto.graph)):
            sentences.append(
                f"Tensors inside subgraphs cannot be exposed ({count(inner, 'node')}): "
                "each If, Loop or Scan is judged as one node."
            )
        if not self._wholes[0].repeats:
            sentences.append("The model is random, so the outputs of the unexposed model could not be compared.")
        if self._wide and self._wide.failure:
            sentences.append("The model could not be run in float32, so magnitudes beyond float16's may be missing.")
        return sentences

    def _advance(self, piece: Piece) -> None:
        self._reference.advance(piece)
        if self._reference.failure:
            raise OxinbError(
                f"The reference runs the model, but not with its tensors exposed. {self._reference.failure}"
            )
        made: Values = {name: self._reference.values[name] for name in piece.tensors}
        self._pieces.saw(made)
        for track in self._others:
            if not piece.random:
                track.advance(piece)
            elif not track.failure:
                track.values.update({name: widened_value(v) if track.in_float32 else v for name, v in made.items()})

    def _widest(self, name: str) -> Any:
        return (self._wide if self._wide and not self._wide.failure else self._reference).values[name]

    def _compare_outputs(self, piece: Piece) -> None:
        wanted = self._wholes[0].outputs
        for each in self._rows:
            if each.track and not each.track.failure:
                for name in wanted.keys() & piece.tensors:
                    error = difference(wanted[name], each.track.values[name]).error
                    self._exposed_errors[each.engine.provider.label, name] = error
