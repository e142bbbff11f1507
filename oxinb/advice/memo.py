"""Keeps the search of the last call of `advise`, so that the next call can go on from it."""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import ClassVar

import numpy as np

from oxinb.advice.evaluator import Evaluator
from oxinb.advice.search import Search
from oxinb.execution.workload import Workload
from oxinb.model.io.detached import DetachedWeights
from oxinb.model.model import Model, graph_of


class Memo:
    """The searches and detached weights of one call. Only what the latest call used stays, so old models are freed."""

    _last: ClassVar["Memo | None"] = None

    def __init__(self, previous: "Memo | None") -> None:
        self._searches: dict[Hashable, tuple[Evaluator, Search, bytes]] = {}
        self._detached: dict[Hashable, tuple[Model, DetachedWeights]] = {}
        self._previous = previous

    @classmethod
    @contextmanager
    def for_new_call(cls) -> Iterator["Memo"]:
        """Yield the memo of a new call. It takes the last one over, which no other thread can then use."""
        memo, cls._last = cls(cls._last), None
        try:
            yield memo
        finally:
            memo._previous, cls._last = None, memo

    def with_detached_weights(self, model: Model) -> Model:
        """Return the model with its large weights on disk, where no move need copy or send them again."""
        if not DetachedWeights.suits(graph := graph_of(model)):
            return model
        store = DetachedWeights()
        detached = Model(model.name, store.detach(graph), model._address, model._files)
        key = graph_of(detached).digest, _identity(model)  # the file of weights is named by their hash
        kept = self._previous and self._previous._detached.get(key)
        return self._detached.setdefault(key, kept or (detached, store))[0]

    def store_of(self, model: Model) -> DetachedWeights | None:
        """Find the store that holds a model's detached weights, if any does."""
        return next(
            (store for _, store in self._detached.values() if store.folder == graph_of(model).weights_folder), None
        )

    def search(self, key: Hashable) -> tuple[Evaluator, Search] | None:
        """Take over this call's or the last one's search for this key, unless its inputs have been written into."""
        if not (kept := self._searches.pop(key, None) or (self._previous and self._previous._searches.pop(key, None))):
            return None
        evaluator, search, inputs_digest = kept
        return (evaluator, search) if _digest(evaluator.verifier.workload) == inputs_digest else None

    def keep(self, key: Hashable, evaluator: Evaluator, search: Search) -> None:
        """Keep a search for the next call, unless a worker was lost or a limit was hit: another try may go better."""
        if all(trial.cpu.tested and trial.directml.tested for trial in evaluator.trials):
            self._searches[key] = evaluator, search, _digest(evaluator.verifier.workload)


def fingerprint(model: Model, workload: Workload) -> Hashable:
    """Return a key that is equal for the same model, with the same weights, on the same inputs."""
    graph = graph_of(model)
    try:
        weights = str(graph.weights_folder), *graph.weights_stamp()
    except OSError:
        return object()
    return graph.digest, _identity(model), weights, _digest(workload), repr(workload.state), workload.steps


def _digest(workload: Workload) -> bytes:
    """Hash the values of a workload's inputs."""
    digest = hashlib.sha256()
    for fed in workload.sets:
        digest.update(repr(fed.rows).encode(errors="replace"))
        for value in fed.feeds.values():
            _hash_value(digest.update, value)
    return digest.digest()


def _identity(model: Model) -> Hashable:
    """Gather what tells two models apart beyond their graphs."""
    graph = graph_of(model)
    return model.name, tuple(model._files), tuple(graph.file_names.items()), graph.custom_ops, graph.origin


def _hash_value(update: Callable[[bytes], None], value: object) -> None:
    if isinstance(value, list):
        for item in value:
            _hash_value(update, item)
    elif isinstance(value, np.ndarray):
        update(repr((value.shape, value.tolist() if value.dtype == object else "")).encode(errors="replace"))
        update(b"" if value.dtype == object else value.tobytes())
    else:
        update(repr(value).encode(errors="replace"))
