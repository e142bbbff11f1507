"""Finds out which of two disagreeing providers is wrong, without assuming that the CPU is right."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from oxinb.errors import OxinbError
from oxinb.execution.coverage import branches_taken
from oxinb.execution.exposing.float32 import has_float16
from oxinb.execution.exposing.pieces import Piece, Pieces, Values
from oxinb.execution.exposing.tracks import Track, empty_outputs
from oxinb.execution.judging.difference import as_tensor, difference, magnitude, without_reference
from oxinb.execution.judging.disputes import dispute
from oxinb.execution.judging.evaluator import evaluate, is_resize_tie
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
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.host import local_host
from oxinb.runtime.providers import CPU, DEFAULT
from oxinb.runtime.session import Outputs, run_once

_PIECE_BYTES = 40e6
_MOST_SUSPECTS = 8
_CLEARLY_NEARER = 10  # how many times nearer to the independent result one side must be
_SHARE_OF_TIED_LABELS = 0.9  # of the labels that differ, those that rounding alone must also change
_TIMES_THE_SIZE_NOISE = 3
_INT8_ROUNDING = 0.05
_NEAR_OVERFLOW = 0.9 * FLOAT16_MAX  # a tensor this large holds a mask, or has overflowed already


class Evidence(Enum):
    """What an opinion rests on."""

    CALCULATION = auto()  # an independent calculation of one node agrees with one side
    OPTIMISATION = auto()  # one side agrees with the other once its optimisations are off
    BRANCH = auto()  # one side agrees with the other once an If is replaced by its branch
    EMPTY_OUTPUT = auto()  # one side agrees with the other once the outputs that are empty are left out
    UNREPEATABLE = auto()  # one side agrees with the other in some sessions only
    TIE = auto()  # rounding alone can give either result
    OVERFLOW = auto()  # the model itself overflows float16
    DISPUTE = auto()  # independent sources differ on the right result
    NONE = auto()


_ACCUSATIONS = {
    Evidence.CALCULATION: "{wrong} computes {node} wrongly. An independent calculation agrees with {right}.",
    Evidence.OPTIMISATION: "{wrong} optimises this model wrongly. With optimisations off, it agrees with {right}.",
    Evidence.BRANCH: "{wrong} computes {node} wrongly. With the If replaced by its branch, it agrees with {right}.",
    Evidence.EMPTY_OUTPUT: "{wrong} goes wrong because another output is empty. Without that, it agrees with {right}.",
    Evidence.UNREPEATABLE: "{wrong} gives different values from run to run, and only sometimes agrees with {right}.",
}
_CPU_REMEDIES = {
    Evidence.CALCULATION: "Keep this node off the CPU, or export it with other settings.",
    Evidence.OPTIMISATION: "The session option ORT_DISABLE_ALL turns them off.",
}


@dataclass(frozen=True)
class Opinion:
    """Who is to blame for a disagreement, and why.

    at_fault: a kind of provider, or None where neither is to blame or that is not known.
    node, value: the id of the node that it is about, if any, and the name of that node's output.
    """

    at_fault: str | None
    text: str
    evidence: Evidence = Evidence.NONE
    node: str = ""
    value: str = ""

    @property
    def settled(self) -> bool:
        """Whether the disagreement is explained."""
        return self.evidence not in (Evidence.DISPUTE, Evidence.NONE)


class Side(NamedTuple):
    """One of the two providers, with the outputs that it gave."""

    engine: Engine
    outputs: Outputs


class _Variant(NamedTuple):
    """A way to run one side again: as it is, unoptimised, with one If replaced by a branch, or without some outputs."""

    side: int
    unoptimised: bool = False
    branch: Branch | None = None
    dropped: tuple[str, ...] = ()


UNDECIDED = Opinion(None, "oxinb could not tell which of the two is right.")


class Arbiter:
    """Gives opinions on two sides' outputs for the inputs of `noise`. It runs only what a question needs."""

    def __init__(self, judge: Judge, noise: Noise, reference: Side, other: Side) -> None:
        self._judge, self._noise = judge, noise
        self._sides = [Side(engine.with_options(target=None), outputs) for engine, outputs in (reference, other)]
        self._reruns: dict[tuple[_Variant, int], Outputs] = {}

    def confirm(self, output: str, judgement: Judgement) -> Judgement:
        """Withdraw a pass that rests on noise as large as the values, if a node behind the output is wrong."""
        if judgement.passes_by_large_noise and self.on_tensor(output).at_fault:
            return Judgement(judgement.found, self._judge.limit(judgement.found.type))
        return judgement

    def on(self, output: str) -> Opinion:
        """Explain why the sides disagree on an output of the model."""
        if self._is_tie(output) and not self.on_tensor(output).at_fault:
            text = "Neither is wrong: the result is a near tie, which rounding can decide either way."
            return Opinion(None, text, Evidence.TIE)
        for side in (1, 0):
            variant = _Variant(side, unoptimised=True)
            if self._changes_side(variant, output) and not self._hides_overflow(side, output):
                if self._is_repeatable(variant, output):
                    return self._blame(side, Evidence.OPTIMISATION)
                return self._wrong_node(output) or self._blame(side, Evidence.UNREPEATABLE)
        return self.on_tensor(output)

    def on_tensor(self, name: str) -> Opinion:
        """Explain a disagreement on any tensor, by giving each node behind it the same inputs on both sides."""
        if blamed := self._wrong_node(name):
            return blamed
        ids, opinions = self._ids_behind(name), self._opinions_behind(name)
        settled = (found for found in (*opinions, *self._overflows.values()) if found.settled and found.node in ids)
        disputed = (found for found in opinions if found.evidence is Evidence.DISPUTE)
        return next(chain(settled, self._wrong_ifs(name), self._spoilt_by_empty(name), disputed), UNDECIDED)

    def _wrong_node(self, name: str) -> Opinion | None:
        """Return the opinion on the first node behind a tensor that one side computes wrongly."""
        return next((opinion for opinion in self._opinions_behind(name) if opinion.at_fault), None)

    def _opinions_behind(self, name: str) -> list[Opinion]:
        values_read = walk.needed(self._pieces.nodes, [name])[1]
        return [opinion for opinion in self._differing_nodes if opinion.value in values_read]

    def _ids_behind(self, name: str) -> set[str]:
        return {node.name for node in walk.needed(self._pieces.nodes, [name])[0]}

    def _wrong_ifs(self, output: str) -> Iterator[Opinion]:
        """Yield an opinion for each If that is wrong though its nodes are right: the copies in and out can fail."""
        graph, taken = self._branches
        if output not in graph.outputs:
            return
        for branch, side in product(taken[:_MOST_SUSPECTS], (1, 0)):
            if self._changes_side(variant := _Variant(side, branch=branch), output):
                # Such an If may leave memory unwritten, so it need not be wrong in the same way again.
                is_wrong_again = not self._matches(1 - side, output, self._rerun(_Variant(side)).get(output))
                is_cause = is_wrong_again and self._changes_side(variant, output, attempt=1)
                evidence = Evidence.BRANCH if is_cause else Evidence.UNREPEATABLE
                yield self._blame(side, evidence, graph.site(graph.producers[branch.holder]))

    def _spoilt_by_empty(self, output: str) -> Iterator[Opinion]:
        """Yield an opinion on a side that is right once the model's empty outputs are left out."""
        for side in (1, 0) if output in self._noise.graph.outputs else ():
            empty = tuple(empty_outputs(self._sides[side].outputs))
            if empty and self._changes_side(_Variant(side, dropped=empty), output):
                yield self._blame(side, Evidence.EMPTY_OUTPUT)

    def _blame(self, side: int, evidence: Evidence, site: Site | None = None) -> Opinion:
        """Build the opinion that a side is wrong. One provider in two runtimes is named with its runtime."""
        wrong, right = self._sides[side].engine, self._sides[1 - side].engine
        at_fault, titles = wrong.runs_on, [wrong.title, right.title.replace("The CPU", "the CPU")]
        if wrong.runs_on == right.runs_on and wrong.host is right.host:
            titles[1] = "the other session"
        elif wrong.runs_on == right.runs_on:
            titles = [
                f"{title} in the default runtime" if engine.provider.runtime == DEFAULT else title
                for title, engine in zip(titles, (wrong, right), strict=True)
            ]
            if wrong.provider.runtime != DEFAULT:
                at_fault = f"{wrong.runs_on}@{wrong.provider.runtime}"
        text = _ACCUSATIONS[evidence].format(wrong=titles[0], right=titles[1], node=node_label(site) if site else "")
        if wrong.runs_on == CPU and evidence in _CPU_REMEDIES:
            text = f"{text} {_CPU_REMEDIES[evidence]}"
        return Opinion(at_fault, text, evidence, site.node.name if site else "")

    def _changes_side(self, variant: _Variant, output: str, attempt: int = 0) -> bool:
        """Whether the variant gives the other side's values, and no longer its own."""
        if (value := self._rerun(variant, attempt).get(output)) is None or self._matches(variant.side, output, value):
            return False
        judgements = self._judged_both_ways(1 - variant.side, output, value)
        # A node that reads unwritten memory makes the noise so large that any values would match.
        return all(
            found.passed and not (found.passes_by_large_noise and self._wrong_node(output)) for found in judgements
        )

    def _is_repeatable(self, variant: _Variant, output: str) -> bool:
        """Whether, in new sessions, the side is wrong in the same way again and the variant is right again."""
        unchanged = self._rerun(_Variant(variant.side)).get(output)
        return self._matches(variant.side, output, unchanged) and self._changes_side(variant, output, attempt=1)

    def _matches(self, side: int, output: str, value: Any) -> bool:
        return all(judgement.passed for judgement in self._judged_both_ways(side, output, value))

    def _judged_both_ways(self, side: int, output: str, value: Any) -> Iterator[Judgement]:
        """Judge a value against a side's output and the reverse, since an error depends on the reference's scale."""
        own = self._sides[side].outputs[output]
        return (self._judge.output(output, *pair, self._noise) for pair in ((own, value), (value, own)))

    def _rerun(self, variant: _Variant, attempt: int = 0) -> Outputs:
        """Run a variant in a new session, once for each `attempt`. Empty if it fails or would change nothing."""
        if (variant, attempt) not in self._reruns:
            self._reruns[variant, attempt] = {}
            engine, graph, feeds = self._sides[variant.side].engine, self._noise.graph, self._noise.feeds
            if variant.unoptimised:
                engine = replace(engine.with_options(optimization="none", fusion=False), reuses_buffers=False)
                if engine.provider == self._sides[variant.side].engine.provider:
                    return {}
            with suppress(OxinbError):
                if variant.branch:
                    graph = with_branches_inlined(self._branches[0], [variant.branch])
                if variant.dropped:
                    walk.remove_named((proto := graph.edit()).graph.output, variant.dropped)
                    graph = graph.derive(proto)
                self._reruns[variant, attempt] = run_once(engine, engine.declare(graph, shapes_of(feeds)), feeds)
        return self._reruns[variant, attempt]

    def _hides_overflow(self, side: int, output: str) -> bool:
        """Whether the side is the CPU, whose optimiser keeps in float32 a value behind the output that overflows."""
        return self._sides[side].engine.runs_on == CPU and not self._ids_behind(output).isdisjoint(self._overflows)

    def _is_tie(self, output: str) -> bool:
        """Whether rounding alone changes the output's shape about as much, or changes the same labels."""
        (wanted, layout), (got, other_layout) = (as_tensor(side.outputs[output]) for side in self._sides)
        if layout == other_layout and is_float(wanted.dtype):
            return False
        pairs = [(as_tensor(first), as_tensor(second)) for first, second in self._noise.of(output)]
        if layout != other_layout:
            changes = [abs(first[0].size - second[0].size) for first, second in pairs if first[1] != second[1]]
            return bool(changes) and abs(wanted.size - got.size) <= _TIMES_THE_SIZE_NOISE * max(changes)
        changed = [first[0] != second[0] for first, second in pairs if first[1] == second[1] == layout]
        return bool(changed) and bool(np.any(changed, axis=0)[wanted != got].mean() >= _SHARE_OF_TIED_LABELS)

    @cached_property
    def _branches(self) -> tuple[ModelGraph, list[Branch]]:
        """The graph with its functions inlined, and the branches that these inputs take in it."""
        graph = self._noise.graph
        with suppress(CannotFix):
            graph = inlined(graph)
        return graph, branches_taken(graph, [self._noise.feeds])[0]

    @cached_property
    def _pieces(self) -> Pieces:
        """The pieces of the graph, with the taken branches inlined so that their nodes can be reached."""
        graph, taken = self._branches
        return Pieces(with_branches_inlined(graph, taken) if taken else graph, shapes_of(self._noise.feeds))

    def _walk_on_cpu(self, *, in_float32: bool = False) -> Iterator[tuple[Piece, Values]]:
        """Yield each piece with the unoptimised CPU's values there, as far as the CPU gets."""
        track = Track(Engine.cpu(local_host(), "none"), self._pieces, self._noise.feeds, in_float32=in_float32)
        with suppress(RuntimeFailure, WorkerLost):
            for piece in track.walk(_PIECE_BYTES):
                yield piece, track.values

    @cached_property
    def _overflows(self) -> dict[str, Opinion]:
        """An opinion, by node id, on each node whose float16 result is too large even when computed exactly."""
        graph, opinions = self._pieces.graph, {}
        for piece, values in self._walk_on_cpu(in_float32=True) if has_float16(graph.proto) else ():
            for node in piece.nodes:
                halves = (name for name in node.output if graph.declared.get(name, UNKNOWN).name == "float16")
                largest = max((magnitude(values[name]) for name in halves if name not in graph.constants), default=0)
                inputs = (values.get(name, graph.constant(name)) for name in node.input if name)
                was_large = node.op_type != "Cast" and any(magnitude(value) > _NEAR_OVERFLOW for value in inputs)
                if largest > FLOAT16_MAX and not was_large:
                    text = (
                        f"Neither is to blame: the model itself overflows float16 in {node_label(graph.site(node))}, "
                        f"where values reach {largest:,.0f}. The CPU hides this by computing in float32."
                    )
                    opinions[node.name] = Opinion(None, text, Evidence.OVERFLOW, node.name)
        return opinions

    @cached_property
    def _differing_nodes(self) -> list[Opinion]:
        """An opinion on each node's output on which the sides differ, given the same inputs."""
        opinions: list[Opinion] = []
        tracks = [Track(side.engine, self._pieces, {}) for side in self._sides]
        for piece, values in self._walk_on_cpu():
            first, second = ({}, {}) if piece.random else (track.run_isolated(piece, values) for track in tracks)
            for node in piece.nodes:
                for name in node.output:
                    if name in first and name in second and self._gap(node, first[name], second[name]) > 1:
                        opinion = self._on_node(self._pieces.graph.site(node), name, values, first[name], second[name])
                        opinions.append(replace(opinion, value=name))
            if len({opinion.node for opinion in opinions if opinion.settled}) >= _MOST_SUSPECTS:
                break
        return opinions

    def _gap(self, node: NodeProto, reference: Any, value: Any) -> float:
        """Return the error as a share of the tolerance. A quantised value may be a step off, and int8 is rough."""
        found = difference(reference, value, local=False)
        if "float" not in found.type:
            return 0.0 if quantises(node) and found.max_abs == 1 else found.error
        least = _INT8_ROUNDING if node.op_type == "MatMulNBits" and quantises(node) else np.finfo(float).tiny
        return found.error / max(self._judge.limit(found.type), least)

    def _on_node(self, site: Site, name: str, values: Values, *answers: Any) -> Opinion:
        """Decide between the sides' `answers` for one output of a node, by an independent calculation."""
        node = site.node
        if is_resize_tie(site, values, *answers):
            text = f"Neither is wrong: {node_label(site)} samples at a tie between two pixels, and may take either."
            return Opinion(None, text, Evidence.TIE, node.name)
        if how := dispute(site, values):
            return Opinion(None, f"Neither can be called wrong. {how}", Evidence.DISPUTE, node.name)
        reads_nan = any(without_reference(values.get(read)).nan for read in node.input)
        if not reads_nan and (right := evaluate(site, values).get(name)) is not None:
            right = right.astype(answers[0].dtype) if isinstance(answers[0], np.ndarray) else right
            gaps = [self._gap(node, right, answer) for answer in answers]
            if min(gaps) <= 1 < max(gaps) and max(gaps) > _CLEARLY_NEARER * min(gaps):
                return self._blame(gaps.index(max(gaps)), Evidence.CALCULATION, site)
        return replace(UNDECIDED, node=node.name)
