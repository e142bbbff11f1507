"""What a model is run on. Where oxinb makes inputs up, it tries its guesses on the CPU until one works."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from oxinb.activity import stop_if_cancelled
from oxinb.arguments import as_seed, whole_number
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import is_float
from oxinb.model.inputs.given import Given, own_sets
from oxinb.model.inputs.guesses import first_guess, guesses
from oxinb.model.inputs.request import InputRequest, Inputs
from oxinb.model.inputs.sizes import Guess, Shapes
from oxinb.model.model import Model, graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost, is_over_ceiling
from oxinb.runtime.host import local_host
from oxinb.runtime.session import WorkerSession

TRIALS, _MOST_TRIALS = 3, 1000
_SECONDS = 30  # no further guess is started after this long

_found: WeakKeyDictionary[ModelGraph, dict[Hashable, Guess]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Workload:
    """Sets of inputs. Values are judged on all of them, and the first is timed."""

    sets: Sequence[Inputs]

    @classmethod
    def of(
        cls, model: Model, given: Given = None, shapes: Shapes | None = None, seed: int = 0, trials: int = 1
    ) -> "Workload":
        """Each of the user's sets; or, where values are made up, `trials` sets."""
        seed = as_seed(seed)
        trials, graph = whole_number("trials", trials, _MOST_TRIALS), graph_of(model)
        requests = [InputRequest(graph, own, shapes) for own in own_sets(graph, given)]
        if len(requests) == 1 and not requests[0].is_complete:
            requests *= trials
        return cls([each.make(seed + number, working_guess(each)) for number, each in enumerate(requests)])

    @property
    def first(self) -> Inputs:
        return self.sets[0]


def working_guess(request: InputRequest) -> Guess:
    """The first guess with finite outputs; failing that the first that runs; failing that the first."""
    if request.is_complete:
        return Guess()
    found = _found.setdefault(request.graph, {})
    if request.key not in found:
        try:
            found[request.key] = _search(request)
        except WorkerLost as lost:
            if not is_over_ceiling(lost):
                found[request.key] = first_guess(request.graph)  # so that asking again does not crash or hang again
            raise
    return found[request.key]


def known_guess(request: InputRequest) -> Guess | None:
    """The working guess, if it has been found. It runs nothing."""
    return _found.get(request.graph, {}).get(request.key)


def _search(request: InputRequest) -> Guess:
    candidates = _distinct(request)
    first = next(candidates)
    ran: Guess | None = None
    engine = replace(Engine.cpu(local_host(), "basic"), reuses_buffers=False)
    # If the CPU cannot create the session, the real run will say so.
    with suppress(RuntimeFailure), WorkerSession(engine, request.graph) as session:
        deadline = time.monotonic() + _SECONDS
        for guess, fed in chain([first], candidates):
            if ran and guess.sizes != ran.sizes:
                break  # other sizes do not cure a NaN
            stop_if_cancelled()
            with suppress(RuntimeFailure):
                if all_finite(session.run(fed.feeds)[0]):
                    return guess
                ran = ran or guess
            if time.monotonic() > deadline:
                break
    return ran or first[0]


def _distinct(request: InputRequest) -> Iterator[tuple[Guess, Inputs]]:
    seen: set[Hashable] = set()
    for guess in guesses(request.graph):
        plan = guess.style, tuple(request.sizes(guess).shapes.items())
        if plan not in seen:
            try:
                fed = request.make(0, guess)
            except OxinbError:
                if not seen:
                    raise
                continue  # past the limit on size
            if fed.rows not in seen:
                yield guess, fed
            seen |= {plan, fed.rows}


def all_finite(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return all(map(all_finite, value.values() if isinstance(value, Mapping) else value))
    array = np.asarray(value)
    return not is_float(array.dtype) or bool(np.isfinite(array).all())
