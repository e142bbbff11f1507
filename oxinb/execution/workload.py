"""What a model is run on. Where oxinb makes inputs up, it tries its guesses on the CPU until one works."""

import math
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from oxinb.activity import stop_if_cancelled
from oxinb.arguments import as_seed, whole_number
from oxinb.errors import OxinbError
from oxinb.execution.footprint import check_room
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import is_float
from oxinb.model.inputs.given import Given, Own, each_set
from oxinb.model.inputs.guesses import first_guess, guesses
from oxinb.model.inputs.request import InputRequest, Inputs, ShapeSource, ValueSource, with_all_cuts
from oxinb.model.inputs.sizes import Guess, Shapes
from oxinb.model.inputs.state import Carry, State, state_of
from oxinb.model.inputs.usage import Usage
from oxinb.model.io.companions import start_tokens
from oxinb.model.io.limits import check_input_bytes
from oxinb.model.model import Model, graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost, is_over_ceiling
from oxinb.runtime.host import local_host
from oxinb.runtime.session import WorkerSession
from oxinb.wording import quoted

TRIALS, _MOST_TRIALS = 3, 1000
STEPS, _MOST_STEPS = 4, 10_000
_SEARCH_SECONDS = 30  # no further guess is started after this long

_working_guesses: WeakKeyDictionary[ModelGraph, dict[Hashable, Guess]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Workload:
    """The sets of inputs that a model is run on, and the steps that follow the first.

    Values are judged on all sets, and the first is timed; the others wait on disk. From the first, `state` is carried
    over `steps` calls. Unless the user `asked` for those, they may be cut short.
    """

    sets: Sequence[Inputs]
    state: State = field(default_factory=State)
    steps: int = 1
    asked: bool = False

    @classmethod
    def of(
        cls,
        model: Model,
        given: Given = None,
        shapes: Shapes | None = None,
        seed: int = 0,
        trials: int = 1,
        steps: int | None = None,
        carry: Carry = None,
    ) -> "Workload":
        """Build a workload from each of the user's sets of inputs, or from `trials` sets if values are made up."""
        seed = as_seed(seed)
        trials, graph = whole_number("trials", trials, _MOST_TRIALS), graph_of(model)
        plan = cls.planned(graph, steps, carry)
        requests = (InputRequest(graph, own, shapes) for own in each_set(graph, given, shapes))
        first = next(requests)
        check_input_bytes(made_up := first.made_up_bytes(first.sizes()))
        check_room("inputs", made_up)
        sets = [first.make(seed, working_guess(first))]

        def add(request: InputRequest) -> None:
            sets.append(request.make(seed + len(sets), working_guess(request)).spilled())

        for request in requests:
            add(request)
        if varies := len(sets) == 1 and not first.is_complete:
            for _ in range(trials - 1):
                add(first)
        if varies and sets[1:] and all(is_same(value, sets[1].feeds[name]) for name, value in sets[0].feeds.items()):
            del sets[1:]  # all that was made up is masks and empty caches
        sets[0] = _from_start_tokens(first, plan.state, shapes, seed) or sets[0]
        return plan.with_sets(sets, steps)

    @classmethod
    def planned(cls, graph: ModelGraph, steps: int | None, carry: Carry) -> "Workload":
        """Build a workload with state and a step count, but no inputs."""
        state = state_of(graph, carry)
        count = whole_number("steps", (STEPS if state.carry else 1) if steps is None else steps, _MOST_STEPS)
        if not state.carry and (count > 1 or carry is True):
            raise OxinbError(
                "oxinb finds no state to carry from step to step. Name it, as in carry={INPUT: OUTPUT}: "
                f"the inputs are {quoted(graph.inputs)}, and the outputs {quoted(graph.outputs)}."
            )
        return cls([], state, count, asked=steps is not None or bool(carry))

    def with_sets(self, sets: list[Inputs], steps: int | None) -> "Workload":
        """Give a planned workload its inputs. A stream takes a step for each set, unless the user gave `steps`."""
        is_stream = steps is None and self.state.carry and not self.state.tokens
        return replace(self, sets=with_all_cuts(sets), steps=max(self.steps, len(sets)) if is_stream else self.steps)

    @property
    def first(self) -> Inputs:
        return self.sets[0]


def is_same(one: Any, other: Any) -> bool:
    """Whether two values are one object, or equal arrays."""
    return one is other or (isinstance(one, np.ndarray) and np.array_equal(one, other))


def _from_start_tokens(request: InputRequest, state: State, shapes: Shapes | None, seed: int) -> Inputs | None:
    """Make the inputs again, with the start tokens from the model's configs as its prompt.

    Returns None if the user has said anything about the tokens, or the configs have none.
    """
    graph, mentioned = request.graph, {*request.own, *(shapes or ())}
    length = (graph.inputs[state.tokens].dims or (1,))[-1] if state.tokens else 1
    if isinstance(length, int) or mentioned & {state.tokens, length, *state.masks, *state.positions}:
        return None
    if not (tokens := start_tokens(graph)) or max(tokens) >= (Usage(graph).index_limit(state.tokens) or math.inf):
        return None
    shape = (*request.sizes().shapes[state.tokens][:-1], len(tokens))
    ids = np.broadcast_to(tokens, shape).astype(graph.inputs[state.tokens].name)
    how, cuts = getattr(request.own, "how", {}), getattr(request.own, "cuts", {})
    started = InputRequest(graph, Own({**request.own, state.tokens: ids}, how, cuts), shapes)
    fed = started.make(seed, working_guess(started))
    words = f"{tokens} (the start tokens of its configs)"
    rows = {row.name: row for row in fed.rows}
    start = replace(rows[state.tokens], values=words, shape_from=ShapeSource.OXINB, values_from=ValueSource.GENERATED)
    rows[state.tokens] = start.implied() if request.own else start  # such as its encoder's output
    return replace(fed, rows=tuple(rows.values()))


def working_guess(request: InputRequest) -> Guess:
    """Find the first guess at the inputs that gives finite outputs, or else that runs, or else the first.

    It tries them on the CPU, and remembers the answer.
    """
    if request.is_complete:
        return Guess()
    found = _working_guesses.setdefault(request.graph, {})
    if request.key not in found:
        try:
            found[request.key] = _search_for_guess(request)
        except WorkerLost as lost:
            if not is_over_ceiling(lost):
                found[request.key] = first_guess(request.graph)  # so that asking again does not crash or hang again
            raise
    return found[request.key]


def known_guess(request: InputRequest) -> Guess | None:
    """Return the working guess if it has been found already, without running anything."""
    return _working_guesses.get(request.graph, {}).get(request.key)


def _search_for_guess(request: InputRequest) -> Guess:
    candidates = _distinct_guesses(request)
    first = next(candidates)
    ran: Guess | None = None
    engine = replace(Engine.cpu(local_host(), "basic"), reuses_buffers=False, purpose="try its made-up inputs")
    # If the CPU cannot create the session, the real run will say so.
    with suppress(RuntimeFailure), WorkerSession(engine, request.graph) as session:
        deadline = time.monotonic() + _SEARCH_SECONDS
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


def _distinct_guesses(request: InputRequest) -> Iterator[tuple[Guess, Inputs]]:
    """Yield each guess that gives new inputs, with those inputs."""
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
    """Whether an array, or every array in a list or dict, is free of NaN and Inf."""
    if isinstance(value, Mapping | list):
        return all(map(all_finite, value.values() if isinstance(value, Mapping) else value))
    array = np.asarray(value)
    return not is_float(array.dtype) or bool(np.isfinite(array).all())
