"""Cures one fault after another, until the model is right on DirectML."""

from contextlib import suppress
from dataclasses import replace

from oxinb.advice.candidate import Candidate
from oxinb.advice.cure.blame import Blame, find_blame
from oxinb.advice.cure.remedies import Remedy, remedies
from oxinb.advice.fix import SPLIT, Fix
from oxinb.advice.search import Search
from oxinb.advice.verification import Checked, OnDevice
from oxinb.analyses.isolate.faults import Case, Examiner
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.request import shapes_of
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import Change

_MOST_FAULTS, _MOST_NODES = 24, 16


def cured(search: Search, start: Checked) -> Checked:
    """`start`, where some fault has no remedy."""
    current: Checked | None = start
    for _ in range(_MOST_FAULTS):
        if current and current.on_directml in (OnDevice.FAILS, OnDevice.DIFFERS):
            search.begin("Looking for the nodes to blame")
            current = _with_one_fault_less(search, current.candidate)
    return current if current and current.on_directml is OnDevice.AGREES else start


def _with_one_fault_less(search: Search, candidate: Candidate) -> Checked | None:
    verifier, blame = search.verifier, None
    with suppress(OxinbError):
        blame = find_blame(verifier, candidate)
    if blame is None or not 0 < len(blame.reproducer.graph.main_nodes) <= _MOST_NODES:
        return None
    whole = _for_rewriting(Case(graph_of(candidate), verifier.fed.feeds))
    for remedy in remedies(whole, blame.ids, candidate.provider):
        if change := _if_it_helps(remedy, blame, whole):
            step = search.check(candidate._changed(Fix(remedy.name, lambda _: None, remedy.cost), change))
            is_new = step.candidate is not candidate  # a change that changes nothing is not checked again
            if is_new and not step.cpu.objection and step.on_directml is not OnDevice.UNUSED:
                return step
    return None


def _if_it_helps(remedy: Remedy, blame: Blame, whole: ModelGraph) -> Change | None:
    with suppress(Exception):  # the libraries behind the remedies raise in many ways on what they do not support
        if remedy.cost != SPLIT:
            small = _for_rewriting(blame.reproducer)
            if (change := remedy.change(small, [node.name for node in small.main_nodes])) is None:
                return None
            examiner = Examiner(blame.examiner.engine.with_options(**change.options), blame.examiner.judge)
            changed = small.derive(change.proto) if change.proto else blame.reproducer.graph
            if examiner.examine(Case(changed, blame.reproducer.feeds)):
                return None
        return remedy.change(whole, blame.ids)
    return None


def _for_rewriting(case: Case) -> ModelGraph:
    return replace(case.graph.without_stale_shapes(), shapes=shapes_of(case.feeds), for_rewriting=True)
