"""A third opinion on two providers that disagree. The CPU is not the truth."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from oxinb.errors import OxinbError
from oxinb.execution.coverage import branches_taken
from oxinb.execution.exposing.float32 import has_float16, widened_value
from oxinb.execution.exposing.pieces import Piece, Pieces, Values
from oxinb.execution.exposing.tracks import Track
from oxinb.execution.judging.difference import as_tensor, difference, magnitude, unreferenced
from oxinb.execution.judging.disputes import dispute
from oxinb.execution.judging.evaluator import evaluate, evaluated_by, is_resize_tie
from oxinb.execution.judging.judge import Judge, Judgement
from oxinb.execution.judging.noise import Noise
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import quantises
from oxinb.graph.site import Site
from oxinb.graph.values import FLOAT16_MAX, UNKNOWN, is_float
from oxinb.model.inputs.request import shapes_of
from oxinb.rewrites.branches import Branch, with_branches_inlined
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.patch import node_label
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host
from oxinb.runtime.providers import CPU, DEFAULT
from oxinb.runtime.session import Outputs, run_once

_PIECE_BYTES = 40e6
_MOST_SUSPECTS = 8
_CLEARLY_NEARER = 10
_MOSTLY, _AS_FAR = 0.9, 3
_INT8_ROUNDING = 0.05
_WITHOUT_OPTIMISING = " The session option ORT_DISABLE_ALL avoids that."
_ELSEWHERE = " To avoid that, keep this node off the CPU, or export it with other settings."
_NEAR_OVERFLOW = 0.9 * FLOAT16_MAX  # a tensor this large holds a mask, or has overflowed already


@dataclass(frozen=True)
class Opinion:
    """`at_fault` is a kind of provider, or None where neither is to blame or nothing was `settled`.

    `value` is the node's output that it is about. `disputed`: independent sources differ on that node.
    """

    at_fault: str | None
    text: str
    node: str = ""
    settled: bool = True
    value: str = ""
    disputed: bool = False


class Side(NamedTuple):
    engine: Engine
    outputs: Outputs


UNDECIDED = Opinion(None, "No third opinion could tell which is right.", settled=False)


class Arbiter:
    """For one set of inputs, those of `noise`. It runs things only as far as a question needs."""

    def __init__(self, judge: Judge, noise: Noise, reference: Side, other: Side) -> None:
        self._judge, self._noise = judge, noise
        self._sides = [Side(engine.with_options(target=None), outputs) for engine, outputs in (reference, other)]
        self._unoptimised: dict[int, Outputs] = {}
        self._written_out: dict[tuple[Branch, int], Outputs] = {}

    def confirm(self, output: str, judgement: Judgement) -> Judgement:
        """Noise as large as the values would excuse any fault. It does not where a node by itself is wrong."""
        if judgement.is_drowned and self.on_tensor(output).at_fault:
            return Judgement(judgement.found, self._judge.limit(judgement.found.type))
        return judgement

    def on(self, output: str) -> Opinion:
        """Of an output on which the sides disagree."""
        if self._is_tie(output) and not self.on_tensor(output).at_fault:
            return Opinion(None, "Neither is to blame: it is a tie, which rounding may break either way.")
        for index in (1, 0):
            engine, own = self._sides[index].engine, self._without_optimising(index).get(output)
            if own is None or (engine.runs_on == CPU and self._behind(output) & self._overflows.keys()):
                continue
            if self._changes_side(index, output, own):
                why = "with its optimisations off, it gives the other side's values."
                return self._blame(engine, why + _WITHOUT_OPTIMISING * (engine.runs_on == CPU))
        return self.on_tensor(output)

    def on_tensor(self, name: str) -> Opinion:
        """Each node behind it is given the same inputs on both sides, and a difference is put to a third party."""
        nodes = walk.needed(self._pieces.nodes, [name])[0]
        ids, read = {node.name for node in nodes}, {name, *(each for node in nodes for each in walk.reads(node))}
        found = [each for each in self._differing if each.value in read]
        if blamed := next((each for each in found if each.at_fault), None):
            return blamed
        settled = (each for each in (*found, *self._overflows.values()) if each.settled and each.node in ids)
        disputed = (each for each in found if each.disputed)
        return next(chain(settled, self._wrong_ifs(name), disputed), UNDECIDED)

    def _wrong_ifs(self, output: str) -> Iterator[Opinion]:
        """Values are copied into and out of a branch, and that can go wrong where each of its nodes is right."""
        (graph, taken), feeds = self._branches, self._noise.feeds
        for branch, index in product(taken[:_MOST_SUSPECTS] * (output in graph.outputs), (1, 0)):
            engine, node = self._sides[index].engine, graph.producers[branch.holder]
            if (branch, index) not in self._written_out:
                self._written_out[branch, index] = {}
                with suppress(OxinbError):
                    flat = engine.declare(with_branches_inlined(graph, [branch]), shapes_of(feeds))
                    self._written_out[branch, index] = run_once(engine, flat, feeds)
            if (own := self._written_out[branch, index]) and self._changes_side(index, output, own[output]):
                why = (
                    f"{node_label(graph.site(node))} goes wrong as a whole. "
                    "With the branch that it takes written out, it gives the other side's values."
                )
                yield self._blame(engine, why, node.name)

    def _blame(self, engine: Engine, why: str, node: str = "") -> Opinion:
        """One provider in two runtimes is told apart by its runtime."""
        first, second = (side.engine for side in self._sides)
        if first.runs_on != second.runs_on or first.host is second.host:
            return Opinion(engine.runs_on, f"{engine.title} is at fault: {why}", node)
        if engine.provider.runtime == DEFAULT:
            return Opinion(engine.runs_on, f"{engine.title} in the default runtime is at fault: {why}", node)
        return Opinion(f"{engine.runs_on}@{engine.provider.runtime}", f"{engine.title} is at fault: {why}", node)

    def _changes_side(self, index: int, output: str, value: Any) -> bool:
        return self._matches(1 - index, output, value) and not self._matches(index, output, value)

    def _matches(self, index: int, output: str, value: Any) -> bool:
        """Both ways round, because an error is measured against the reference's scale."""
        pair = self._sides[index].outputs[output], value
        return all(self._judge.output(output, *each, self._noise).passed for each in (pair, pair[::-1]))

    def _behind(self, name: str) -> set[str]:
        return {node.name for node in walk.needed(self._pieces.nodes, [name])[0]}

    def _is_tie(self, output: str) -> bool:
        """Whether rounding alone changes its shape about as much, or those of its labels that differ."""
        (wanted, layout), (got, other_layout) = (as_tensor(side.outputs[output]) for side in self._sides)
        if layout == other_layout and is_float(wanted.dtype):
            return False
        pairs = [(as_tensor(first), as_tensor(second)) for first, second in self._noise.of(output)]
        if layout != other_layout:
            moves = [abs(first[0].size - second[0].size) for first, second in pairs if first[1] != second[1]]
            return bool(moves) and abs(wanted.size - got.size) <= _AS_FAR * max(moves)
        moved = [first[0] != second[0] for first, second in pairs if first[1] == second[1] == layout]
        return bool(moved) and bool(np.any(moved, axis=0)[wanted != got].mean() >= _MOSTLY)

    def _without_optimising(self, index: int) -> Outputs:
        engine, feeds = self._sides[index].engine, self._noise.feeds
        if index not in self._unoptimised:
            self._unoptimised[index] = {}
            plain = replace(engine.with_options(optimization="none", fusion=False), reuses_buffers=False)
            with suppress(OxinbError):
                if plain.provider != engine.provider:
                    self._unoptimised[index] = run_once(
                        plain, plain.declare(self._noise.graph, shapes_of(feeds)), feeds
                    )
        return self._unoptimised[index]

    @cached_property
    def _branches(self) -> tuple[ModelGraph, list[Branch]]:
        """The graph with its functions written out, and the branches that it takes."""
        graph = self._noise.graph
        with suppress(CannotFix):
            graph = inlined(graph)
        return graph, branches_taken(graph, [self._noise.feeds])[0]

    @cached_property
    def _pieces(self) -> Pieces:
        """With the branches written out too, so that their nodes can be reached."""
        graph, taken = self._branches
        return Pieces(with_branches_inlined(graph, taken) if taken else graph, shapes_of(self._noise.feeds))

    def _walk(self, *, in_float32: bool = False) -> Iterator[tuple[Piece, Values]]:
        """Each piece, with the values that the unoptimised CPU has there."""
        feeds = {name: widened_value(value) if in_float32 else value for name, value in self._noise.feeds.items()}
        track = Track(Engine.cpu(local_host(), "none"), self._pieces, feeds, in_float32)
        for piece in self._pieces.within(_PIECE_BYTES):
            track.advance(piece)
            if track.failure:
                return
            self._pieces.saw({name: track.values[name] for name in piece.tensors})
            yield piece, track.values
            track.forget(piece)

    @cached_property
    def _overflows(self) -> dict[str, Opinion]:
        """By node id: float16 tensors that the model itself makes too large."""
        graph, found = self._pieces.graph, {}
        for piece, values in self._walk(in_float32=True) if has_float16(graph.proto) else ():
            for node in piece.nodes:
                halves = (name for name in node.output if graph.declared.get(name, UNKNOWN).name == "float16")
                largest = max((magnitude(values[name]) for name in halves if name not in graph.constants), default=0)
                read = (values.get(name, graph.constant(name)) for name in node.input if name)
                was_large = node.op_type != "Cast" and any(magnitude(each) > _NEAR_OVERFLOW for each in read)
                if largest > FLOAT16_MAX and not was_large:
                    text = (
                        f"Neither is to blame: the model itself overflows float16 in {node_label(graph.site(node))}, "
                        f"where values reach {largest:,.0f}. The CPU hides that by computing in float32."
                    )
                    found[node.name] = Opinion(None, text, node.name)
        return found

    @cached_property
    def _differing(self) -> list[Opinion]:
        found: list[Opinion] = []
        tracks = [Track(side.engine, self._pieces, {}) for side in self._sides]
        for piece, values in self._walk():
            first, second = ({}, {}) if piece.random else (track.alone(piece, values) for track in tracks)
            for node in piece.nodes:
                names = [name for name in node.output if name in first and name in second]
                for name in (each for each in names if self._gap(node, first[each], second[each]) > 1):
                    opinion = self._settle(self._pieces.graph.site(node), name, values, first[name], second[name])
                    found.append(replace(opinion, value=name))
            if len({each.node for each in found if each.settled}) >= _MOST_SUSPECTS:
                break
        return found

    def _gap(self, node: NodeProto, reference: Any, value: Any) -> float:
        """The error as a share of the tolerance. A quantised value may be a step off; an int8 product is rough."""
        found = difference(reference, value, local=False)
        if "float" not in found.type:
            return 0.0 if quantises(node) and found.max_abs == 1 else found.error
        least = _INT8_ROUNDING if node.op_type == "MatMulNBits" and quantises(node) else np.finfo(float).tiny
        return found.error / max(self._judge.limit(found.type), least)

    def _settle(self, site: Site, name: str, values: Values, *answers: Any) -> Opinion:
        node, label = site.node, node_label(site)
        if is_resize_tie(site, values, *answers):
            text = f"Neither is to blame: {label} meets a tie between two pixels, which rounding may break either way."
            return Opinion(None, text, node.name)
        if how := dispute(site, values):
            return Opinion(None, f"Neither is blamed. {how}", node.name, settled=False, disputed=True)
        poisoned = any(unreferenced(values.get(each)).nan for each in node.input)
        if not poisoned and (right := evaluate(site, values).get(name)) is not None:
            right = right.astype(answers[0].dtype) if isinstance(answers[0], np.ndarray) else right
            gaps = [self._gap(node, right, each) for each in answers]
            if min(gaps) <= 1 < max(gaps) and max(gaps) > _CLEARLY_NEARER * min(gaps):
                engine = self._sides[gaps.index(max(gaps))].engine
                why = f"on {label}, {evaluated_by(site)} gives the other side's values."
                return self._blame(engine, why + _ELSEWHERE * (engine.runs_on == CPU), node.name)
        return replace(UNDECIDED, node=node.name)
