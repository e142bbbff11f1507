"""The notebook's handle on a session that lives in a worker."""

import itertools
import math
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import onnx

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import UNKNOWN, Array, Shape, is_float, numpy_type, type_name
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import shapes_of
from oxinb.model.inputs.state import State
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, Stage, WorkerLost
from oxinb.runtime.host import Host
from oxinb.runtime.providers import CPU, short_name
from oxinb.runtime.worker.carrying import Carrier
from oxinb.runtime.worker.wire import Bits

Outputs = dict[str, Any]

Change = tuple[Feeds, dict[str, str]]  # from one step to the next: new values, and inputs that take an output

_PAUSE_AFTER = 20.0  # seconds of a generation in one request
_Reply = TypeVar("_Reply")
_handles = itertools.count()


@dataclass(frozen=True)
class PlainForm:
    """A copy of a graph that the CPU can run. `changes` say how it differs, and `failure` why it is needed."""

    graph: ModelGraph
    changes: tuple[str, ...]
    failure: RuntimeFailure

    @property
    def note(self) -> str:
        opening = "The CPU cannot run this file, so its values come from a copy that oxinb changed as follows."
        return " ".join([opening, *self.changes])


# The rewrites are in a layer above this one, so the registry of back ends puts them here.
REWRITERS: list[Callable[[RuntimeFailure, ModelGraph, Feeds, Host], PlainForm | None]] = []
_notes: "weakref.WeakKeyDictionary[ModelGraph, str]" = weakref.WeakKeyDictionary()


def plain_form_note(graph: ModelGraph) -> str:
    """Empty unless a session of this graph has had to run its plain form. It runs nothing."""
    return _notes.get(graph, "")


@dataclass(frozen=True, eq=False)
class Kept:
    """Stands for an output that was left on the device."""

    shape: Shape


@dataclass(frozen=True, eq=False)
class Generated:
    """Each step's best token and milliseconds, and a row of its `scores` if they were asked for."""

    tokens: list[int]
    ms: Array
    scores: Array

    @property
    def prompt_ms(self) -> float:
        """With an encoder's time."""
        return float(self.ms[0])

    @property
    def step_ms(self) -> float:
        """The median of the steps after the prompt; NaN if there are none."""
        return float(np.median(self.ms[1:])) if len(self.ms) > 1 else math.nan


class DoesNotFit(OxinbError):
    """A fixed cache has no room for this text, whichever provider runs it."""


def carrier_of(state: State) -> Carrier:
    return Carrier(vars(state))


def change_between(before: Feeds, outputs: Outputs, feeds: Feeds) -> Change:
    """Values are told apart by identity."""
    sources = {id(value): name for name, value in outputs.items()}
    changed = {name: value for name, value in feeds.items() if value is not before.get(name)}
    carry = {name: sources[id(value)] for name, value in changed.items() if id(value) in sources}
    return {name: value for name, value in changed.items() if name not in carry}, carry


class WorkerSession:
    """Created at once; created again, on the next run, if its worker has been replaced.

    Where the CPU cannot run the graph, it runs the graph's `plain` form, which gives reference values and is never
    timed. It fails instead with `as_is`, and where it stands in for another provider.
    """

    first_ms: float | None = None  # of its first call in `run` or `generate`
    routing = ""  # a sentence, where the model runs in parts
    explain: Callable[[RuntimeFailure | WorkerLost, Mapping[str, Shape]], None] | None = None  # adds to a run's failure

    def __init__(self, engine: Engine, graph: ModelGraph, *, as_is: bool = False) -> None:
        self.engine = engine
        self.plain: PlainForm | None = None
        self._graph = self._file = graph
        self._as_is = as_is or engine.runs_on != CPU or bool(engine.fell_back)
        self._handle = next(_handles)
        # The worker hears of a release with the next call.
        self.release = weakref.finalize(self, engine.host.unused_sessions.append, self._handle)
        self._last_step: tuple[Feeds, Outputs] | None = None
        self._generation = 0
        try:
            self._open()
        except RuntimeFailure as failure:
            self._open_plain(failure, {})

    def run(self, feeds: Feeds) -> tuple[Outputs, float]:
        """The outputs by name, and the call's milliseconds."""
        return self._or_plain(lambda: self._run(feeds), feeds)

    def step(self, feeds: Feeds, kept: Collection[str] = ()) -> tuple[Outputs, float]:
        """Like `run`, but what was fed or came back in the last step is not sent again: the worker has it."""
        return self._or_plain(lambda: self._step(feeds, kept), feeds)

    def generate(
        self,
        state: State,
        feeds: Feeds,
        max_tokens: int,
        *,
        forced: Sequence[int] = (),
        end: Sequence[int] = (),
        scores: bool = False,
        on_device: bool = True,
    ) -> Generated:
        """Greedy, in one request, from a first call's `feeds` up to an `end` token. Of a batch, it is the first row's.

        forced: tokens to feed in place of its own.  on_device: leave the cache there, rather than copy it.
        """
        loop: dict[str, Any] = {"max_tokens": max_tokens, "forced": list(forced), "end": list(end), "scores": scores}
        return self._or_plain(lambda: self._generate(state, feeds, on_device, **loop), feeds)

    def _generate(self, state: State, feeds: Feeds, on_device: bool, **loop: Any) -> Generated:
        growing = {"state": asdict(state), "on_device": on_device}
        return self._request(growing=growing, source=self._wired(feeds), prompt=[], **loop)

    def _request(self, max_tokens: int, forced: list[int], **loop: Any) -> Generated:
        tokens, times, scores = list[int](), list[float](), list[Array]()
        with self.engine.host.reserved():
            self._last_step = None
            if self.is_stale:
                self._open()
            while not tokens or loop["prompt"]:
                rest = {
                    "max_tokens": max_tokens - len(tokens),
                    "forced": forced[len(tokens) :],
                    "seconds": _PAUSE_AFTER,
                }
                with self._explained(Stage.RUN, "could not run the model"):
                    reply = self.engine.call("generate", "generating", _PAUSE_AFTER, handle=self._handle, **loop | rest)
                if "refused" in reply:
                    raise DoesNotFit(reply["refused"])
                tokens, times, scores = tokens + reply["tokens"], times + reply["ms"], scores + reply["scores"]
                loop |= {"growing": None, "source": None, "prompt": reply["next"]}
        self.first_ms = self.first_ms or times[0]
        return Generated(tokens, np.array(times), np.array(scores))

    def _or_plain(self, call: Callable[[], _Reply], feeds: Feeds) -> _Reply:
        try:
            try:
                return call()
            except RuntimeFailure as failure:
                self._open_plain(failure, feeds)
            return call()
        except (RuntimeFailure, WorkerLost) as error:
            if self.explain:
                self.explain(error, shapes_of(feeds))
            raise

    def _open_plain(self, failure: RuntimeFailure, feeds: Feeds) -> None:
        """Raises the failure, unless there is a plain form of which a session can be created."""
        found = (rewrite(failure, self._graph, feeds, self.engine.host) for rewrite in REWRITERS)
        if self._as_is or not (plain := next(filter(None, found), None)):
            raise failure
        self.unload()
        before, self._graph = self._graph, plain.graph
        try:
            self._open()
        except RuntimeFailure:
            self._graph = before
            raise failure from None
        self._add(plain)

    def _add(self, plain: PlainForm) -> None:
        if self.plain:
            plain = replace(plain, changes=tuple(dict.fromkeys(self.plain.changes + plain.changes)))
        self.plain, _notes[self._file] = plain, plain.note

    def _run(self, feeds: Feeds) -> tuple[Outputs, float]:
        host = self.engine.host
        with host.reserved():
            if self._generation != host.generation:
                self._open()
            with self._explained(Stage.RUN, "could not run the model"):
                reply = self.engine.call("run", "running the model", handle=self._handle, feeds=self._wired(feeds))
        self.first_ms = self.first_ms or reply["ms"]
        return _outputs(reply), reply["ms"]

    def _step(self, feeds: Feeds, kept: Collection[str]) -> tuple[Outputs, float]:
        host = self.engine.host
        with host.reserved():
            last, self._last_step = self._last_step, None
            if self._generation != host.generation:
                last = None
                self._open()
            values, carry = change_between(*last or ({}, {}), feeds)
            if any(isinstance(each, Kept) for each in values.values()):
                raise WorkerLost("The state on the device is lost, because a call failed. Call reset().")
            with self._explained(Stage.RUN, "could not run the model"):
                step: dict[str, Any] = {
                    "first": not last,
                    "feeds": self._wired(values),
                    "carry": carry,
                    "kept": list(kept),
                }
                reply = self.engine.call("step", "running the model", handle=self._handle, **step)
        outputs = _outputs(reply) | {name: Kept(tuple(shape)) for name, shape in reply["shapes"].items()}
        self._last_step = dict(feeds), dict(outputs)
        return outputs, reply["ms"]

    def time_steps(self, script: Sequence[Change], kept: Collection[str] = ()) -> tuple[Array, Outputs]:
        """Each step's milliseconds in a loop inside the worker, and the last step's outputs that are no state."""
        with self.engine.host.reserved():
            self._last_step = None
            if self.is_stale:
                self._open()
            # A stream feeds the same few arrays again and again, so each is sent once.
            distinct = {f"{id(value)} {name}": {name: value} for feeds, _ in script for name, value in feeds.items()}
            values = {key: self._wired(each) for key, each in distinct.items()}
            steps = [([f"{id(value)} {name}" for name, value in feeds.items()], carry) for feeds, carry in script]
            reply = self._repeat("time_steps", len(script), values=values, script=steps, kept=list(kept))
        return np.array(reply["ms"]), _outputs(reply)

    @property
    def is_stale(self) -> bool:
        """Whether its worker has gone since its last run."""
        return self.engine.host.pid is None or self._generation != self.engine.host.generation

    def bind(self) -> None:
        """Prepare `time(on_device=True)`, with the feeds of the last `run`."""
        self._repeat("bind", 0)

    def time(self, seconds: float, *, pace: float = 0, lead_in: bool = False, on_device: bool = False) -> Array:
        """Milliseconds of repeated calls with the feeds of the last `run`."""
        block = {"seconds": seconds, "pace": pace, "lead_in": lead_in}
        return np.asarray(self._repeat("time", seconds + pace, on_device=on_device, **block))

    def time_waits(self, fed: Mapping[str, Any], seconds: float, copies: bool) -> dict[str, float]:
        """Gives "submit" and "wait", and perhaps "upload" and "download". `fed` describes inputs to make up."""
        return dict(self._repeat("time_waits", seconds, fed=dict(fed), seconds=seconds, copies=copies))

    def unload(self) -> None:
        """Give its memory back until the next run."""
        if not self.is_stale:
            self.engine.host.call("release", handles=[self._handle])
        self._generation, self._last_step = 0, None

    def close(self) -> None:
        host = self.engine.host
        self.release()
        if host.pid is not None:
            host.call("release", handles=[])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            self.release()
        else:
            self.close()

    def _repeat(self, operation: str, extra_seconds: float, **arguments: Any) -> Any:
        if self.plain:
            raise self.plain.failure
        host = self.engine.host
        with host.reserved(), self._explained(Stage.RUN, "failed in a repeated run"):
            if self._generation != host.generation:
                raise WorkerLost("The worker ended while timing the model. The next call starts a new one.")
            return self.engine.call(operation, "timing the model", extra_seconds, handle=self._handle, **arguments)

    def _wired(self, feeds: Feeds) -> Feeds:
        """A float16 export of a model is fed the same numbers, in its own type."""
        wired = {}
        for name, value in feeds.items():
            declared = self._graph.inputs.get(name, UNKNOWN)
            is_floats = isinstance(value, np.ndarray) and is_float(value.dtype) and "float" in declared.name
            with np.errstate(over="ignore"):
                wired[name] = to_wire(value.astype(numpy_type(declared.element), copy=False) if is_floats else value)
        return wired

    def _open(self) -> None:
        host = self.engine.host
        with host.reserved(), self._explained(Stage.CREATION, "could not create a session"):
            reply = self.engine.call_on(self._graph, "open", "creating a session", handle=self._handle)
            self._generation = host.generation
        self.create_ms: float = reply["ms"]
        # None where the runtime keeps no record.
        self.devices_used = None if reply["providers"] is None else {short_name(n) for n in reply["providers"]}

    @contextmanager
    def _explained(self, stage: Stage, what: str) -> Iterator[None]:
        try:
            yield
        except RuntimeFailure as failure:
            message = (
                f"{self.engine.title} {what}. {self.engine.execution.explain(failure.raw, self._graph.file_names)}"
            )
            raise RuntimeFailure(message, failure.raw, stage) from None
        except WorkerLost as lost:
            lost.stage = stage
            raise


def run_once(engine: Engine, graph: ModelGraph, feeds: Feeds) -> Outputs:
    """In a session of its own, with no fallback."""
    with WorkerSession(engine, graph) as session:
        return session.run(feeds)[0]


def to_wire(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.type.__module__ == "ml_dtypes":
        return Bits(type_name(onnx.helper.np_dtype_to_tensor_dtype(value.dtype)), value.view(f"u{value.itemsize}"))
    return value


def _outputs(reply: dict[str, Any]) -> Outputs:
    return {name: _from_wire(value) for name, value in reply["outputs"].items()}


def _from_wire(value: Any) -> Any:
    if isinstance(value, Bits):
        return value.raw.view(numpy_type(onnx.TensorProto.DataType.Value(value.element.upper())))
    return value
