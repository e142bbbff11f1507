"""Finds inputs that a model accepts, by trying guesses on the CPU."""

import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from oxinb.activity import stop_if_cancelled
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import is_float
from oxinb.model.inputs.given import Feeds, Given, checked, own_sets
from oxinb.model.inputs.guesses import first_guess, guesses
from oxinb.model.inputs.request import Inputs, make_inputs, shapes_of, sizes_for
from oxinb.model.inputs.sizes import Guess, Shapes
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.host import local_host
from oxinb.runtime.providers import CPU, Provider
from oxinb.runtime.session import WorkerSession

_MOST_TRIALS = 1000
_SECONDS = 30  # no further guess is started after this long

_found: WeakKeyDictionary[ModelGraph, dict[Hashable, Guess]] = WeakKeyDictionary()


def working_trials(copy: ModelGraph, given: Given, shapes: Shapes | None, seed: int, trials: int) -> list[Inputs]:
    """Each of the user's sets of inputs; or, where values are made up, `trials` sets."""
    if not (isinstance(trials, int) and 1 <= trials <= _MOST_TRIALS):
        raise OxinbError(f"trials is a whole number from 1 to {_MOST_TRIALS:,}, not {trials!r}.")
    sets = own_sets(copy, given)
    if len(sets) == 1 and len(sets[0]) < len(copy.inputs):
        sets *= trials
    return [working_inputs(copy, own, shapes, seed + number) for number, own in enumerate(sets)]


def working_inputs(copy: ModelGraph, given: Given, shapes: Shapes | None, seed: int) -> Inputs:
    own = checked(copy, given)
    return make_inputs(copy, own, shapes, seed, working_guess(copy, own, shapes))


def working_guess(copy: ModelGraph, own: Feeds, shapes: Shapes | None) -> Guess:
    """The first guess with finite outputs; failing that the first that runs; failing that the first."""
    if len(own) == len(copy.inputs):
        return Guess()
    request, found = _request(copy, own, shapes), _found.setdefault(copy, {})
    if request not in found:
        try:
            found[request] = _search(copy, own, shapes)
        except WorkerLost:
            found[request] = first_guess(copy)  # so that asking again does not crash or hang again
            raise
    return found[request]


def latest_guess(copy: ModelGraph, own: Feeds, shapes: Shapes | None) -> Guess:
    """The working guess if it has been found, else the first. It runs nothing."""
    return _found.get(copy, {}).get(_request(copy, own, shapes)) or first_guess(copy)


def _request(copy: ModelGraph, own: Feeds, shapes: Shapes | None) -> Hashable:
    sizes_for(copy, own, shapes, Guess())  # refuses a bad request
    asked = frozenset((name, tuple(np.ravel(size).tolist())) for name, size in (shapes or {}).items())
    # A single value is often a switch, such as a sample rate, which decides the sizes that work.
    switches = frozenset((name, str(own[name])) for name, shape in shapes_of(own).items() if np.prod(shape) == 1)
    return asked, frozenset(own), frozenset(shapes_of(own).items()), switches


def _search(copy: ModelGraph, own: Feeds, shapes: Shapes | None) -> Guess:
    candidates = _distinct(copy, own, shapes)
    first = next(candidates)
    ran: Guess | None = None
    engine = Engine(local_host(), Provider(CPU, optimization="basic"), reuses_buffers=False)
    # If the CPU cannot create the session, the real run will say so.
    with suppress(RuntimeFailure), WorkerSession(engine, copy) as session:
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


def _distinct(copy: ModelGraph, own: Feeds, shapes: Shapes | None) -> Iterator[tuple[Guess, Inputs]]:
    seen: set[Hashable] = set()
    for guess in guesses(copy):
        plan = guess.style, tuple(sizes_for(copy, own, shapes, guess).shapes.items())
        if plan not in seen:
            try:
                fed = make_inputs(copy, own, shapes, 0, guess)
            except OxinbError:
                if not seen:
                    raise
                continue  # past the limit on size
            made = plan[1], tuple(fed.table["values"])
            if made not in seen:
                yield guess, fed
            seen |= {plan, made}


def all_finite(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return all(map(all_finite, value.values() if isinstance(value, Mapping) else value))
    array = np.asarray(value)
    return not is_float(array.dtype) or bool(np.isfinite(array).all())
