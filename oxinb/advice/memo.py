"""What the last call of `advise` has learnt, for the next one to go on from."""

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
    """It keeps only what the latest call used, so that earlier models do not stay in memory."""

    _last: ClassVar["Memo | None"] = None

    def __init__(self, before: "Memo | None") -> None:
        self._searches: dict[Hashable, tuple[Evaluator, Search, bytes]] = {}
        self._light: dict[Hashable, tuple[Model, DetachedWeights]] = {}
        self._before = before

    @classmethod
    @contextmanager
    def renewed(cls) -> Iterator["Memo"]:
        """Yield the memo of a new call. It takes the last one over, which no other thread can then use."""
        memo, cls._last = cls(cls._last), None
        try:
            yield memo
        finally:
            memo._before, cls._last = None, memo

    def light(self, model: Model) -> Model:
        """Return the model with its large weights on disk, where no move need copy or send them again."""
        if not DetachedWeights.suits(graph := graph_of(model)):
            return model
        store = DetachedWeights()
        light = Model(model.name, store.detach(graph), model._address, model._files)
        key = graph_of(light).digest, _identity(model)  # the file of weights is named by their hash
        self._light[key] = (self._before and self._before._light.get(key)) or (light, store)
        return self._light[key][0]

    def store_of(self, model: Model) -> DetachedWeights | None:
        return next((each for _, each in self._light.values() if each.folder == graph_of(model).weights_folder), None)

    def search(self, key: Hashable) -> tuple[Evaluator, Search] | None:
        """The last call's, unless the caller has since written into the arrays that it was fed."""
        if not (self._before and (found := self._before._searches.pop(key, None))):
            return None
        evaluator, search, fed = found
        return (evaluator, search) if _digest(evaluator.verifier.workload) == fed else None

    def keep(self, key: Hashable, evaluator: Evaluator, search: Search) -> None:
        """Not if a worker was lost or a ceiling was hit: another try may go better."""
        if all(each.cpu.tested and each.directml.tested for each in evaluator.trials):
            self._searches[key] = evaluator, search, _digest(evaluator.verifier.workload)


def fingerprint(model: Model, workload: Workload) -> Hashable:
    """Equal for the same model, with the same weights, on the same inputs."""
    graph = graph_of(model)
    try:
        weights = str(graph.weights_folder), *graph.weights_stamp()
    except OSError:
        return object()
    return graph.digest, _identity(model), weights, _digest(workload), repr(workload.state), workload.steps


def _digest(workload: Workload) -> bytes:
    digest = hashlib.sha256()
    for fed in workload.sets:
        digest.update(repr(fed.rows).encode(errors="replace"))
        for value in fed.feeds.values():
            _add(digest.update, value)
    return digest.digest()


def _identity(model: Model) -> Hashable:
    graph = graph_of(model)
    return model.name, tuple(model._files), tuple(graph.file_names.items()), graph.custom_ops, graph.origin


def _add(update: Callable[[bytes], None], value: object) -> None:
    if isinstance(value, list):
        for each in value:
            _add(update, each)
    elif isinstance(value, np.ndarray):
        update(repr((value.shape, value.tolist() if value.dtype == object else "")).encode(errors="replace"))
        update(b"" if value.dtype == object else value.tobytes())
    else:
        update(repr(value).encode(errors="replace"))
