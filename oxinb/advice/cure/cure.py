"""Cures one fault after another, until the model is right on DirectML."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from oxinb.advice.candidate import Candidate
from oxinb.advice.cure.blame import Blame, find_blame
from oxinb.advice.cure.remedies import SPLIT_OFF, Ids, Remedy, remedies
from oxinb.advice.fix import SPLIT, Fix
from oxinb.advice.search import Search
from oxinb.advice.verification import Checked, OnDevice
from oxinb.analyses.isolate.faults import Case, Examiner
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.request import shapes_of
from oxinb.rewrites.rule import Change
from oxinb.runtime.providers import Provider

_MOST_STEPS, _MOST_NODES = 48, 16
_FAULTY = (OnDevice.FAILS, OnDevice.DIFFERS)

_Offer = Callable[[ModelGraph, Ids, Provider], Iterable[Remedy]]


def cured(search: Search, start: Checked) -> Checked:
    """`start`, where some fault has no remedy.

    A remedy can bring a fault of its own that nothing cures, so the last resort is to split and change no node.
    """
    if start.on_directml not in _FAULTY:
        return start
    blame = _blame(search, start.candidate)
    return _cured(search, start, blame, remedies) or _cured(search, start, blame, _only_a_split) or start


def _only_a_split(*_: object) -> list[Remedy]:
    return [SPLIT_OFF]


def _cured(search: Search, start: Checked, first: Blame | None, offered: _Offer) -> Checked | None:
    current: Checked | None = start
    earlier: Blame | None = None
    steps: Iterator[tuple[str, Checked]] = iter(())
    used: frozenset[str] = frozenset()
    for _ in range(_MOST_STEPS):
        if not current or current.on_directml not in _FAULTY:
            break
        if blame := first if current is start else _blame(search, current.candidate):
            if not (earlier and blame.repeats(earlier)):
                earlier, steps, used = blame, iter(()), frozenset()
            steps = chain(_with_one_fault_less(search, current.candidate, blame, offered, used), steps)
        name, current = next(steps, ("", None))
        used |= {name}
    return current if current and current.on_directml is OnDevice.AGREES else None


def _blame(search: Search, candidate: Candidate) -> Blame | None:
    search.begin("Looking for the nodes to blame")
    with suppress(OxinbError):
        blame = find_blame(search.verifier, candidate)
        return blame if blame and 0 < len(blame.reproducer.graph.main_nodes) <= _MOST_NODES else None
    return None


def _with_one_fault_less(
    search: Search, candidate: Candidate, blame: Blame, offered: _Offer, used: frozenset[str]
) -> Iterator[tuple[str, Checked]]:
    """A remedy can cure the reproducer and not the model. If one that was `used` here is due again, it led nowhere."""
    whole = _for_rewriting(Case(blame.whole, search.verifier.fed.feeds))
    for remedy in offered(whole, blame.ids, candidate.provider):
        if change := _if_it_helps(remedy, blame, whole):
            if remedy.name in used:
                return
            step = search.check(candidate._changed(Fix(remedy.name, lambda _: None, remedy.cost), change))
            is_new = step.candidate is not candidate  # a change that changes nothing is not checked again
            if is_new and not step.cpu.objection and step.on_directml is not OnDevice.UNUSED:
                yield remedy.name, step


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
