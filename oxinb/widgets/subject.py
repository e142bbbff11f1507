"""What the explorer has open: a model or a pipeline, known by its content, with the code that gets it again."""

import hashlib
import os
import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import graphs_in
from oxinb.graph.walk import fresh_name
from oxinb.model.links import find_links
from oxinb.model.loading import load
from oxinb.model.model import Model, graph_of
from oxinb.model.pipeline import Pipeline
from oxinb.paths import atomic_write, cache_dir, unquoted, user_path
from oxinb.results.result import RECORDED, Result, load_run
from oxinb.wording import quoted

_GIVEN = "model = ...  # the one that you gave to oxinb.explore"


@dataclass(frozen=True, eq=False)
class Subject:
    """`loading` are lines that leave it in the variable `model`. `address` is empty where it is in no file."""

    model: Model | Pipeline
    loading: tuple[str, ...]
    address: str = ""
    joins: "tuple[Subject, Subject] | None" = None  # what it was put together from

    def __post_init__(self) -> None:
        self.content, self._stamp, self._path  # noqa: B018 - as they are now

    @classmethod
    def of(cls, model: Model | Pipeline) -> "Subject":
        whole = model._whole if isinstance(model, Pipeline) else model
        if not whole._address:
            return cls(model, (_GIVEN,))
        libraries = f", custom_ops={list(own)!r}" if (own := graph_of(whole).custom_ops) else ""
        return cls(model, (f"model = oxinb.load({_absolute(whole)!r}{libraries})",), whole._address)

    @property
    def whole(self) -> Model:
        return self.model._whole if isinstance(self.model, Pipeline) else self.model

    @property
    def graph(self) -> ModelGraph:
        return graph_of(self.whole)

    @property
    def stages(self) -> dict[str, Model]:
        return self.model.stages if isinstance(self.model, Pipeline) else {}

    @cached_property
    def content(self) -> Hashable:
        parts = graphs_in(self.graph)
        weights = stamp(
            part.weights_folder / file for part in parts if part.weights_folder for file in part.weight_files
        )
        links = tuple(self.model.links.items()) if isinstance(self.model, Pipeline) else ()
        return self.model.name, tuple((each.digest, each.custom_ops) for each in parts), weights, links

    @property
    def stem(self) -> str:
        """For the names of its files. Many are called model.onnx, and then their folder tells them apart."""
        name = self.model.name.replace(".onnx", "")
        parts = PureWindowsPath(self.address).parts
        folders = [each for each in parts if each != "onnx" and not each.lower().endswith(".onnx")]
        if folders and self.stages:
            return folders[-1]
        return f"{folders[-1]}-{name}" if folders and name.startswith("model") else name

    @property
    def file(self) -> str:
        """Its path, for code that has no oxinb."""
        return str(self.whole._files[0]) if self.address and self.whole._files else "model.onnx"

    def reread(self) -> "Subject":
        """Itself, unless its files have been written again."""
        if self.joins:
            first, second = (each.reread() for each in self.joins)
            return self if (first, second) == self.joins else first.followed_by(second)
        if not self.address or stamp(self.whole._files) in (self._stamp, ()):
            return self
        return Subject(load(self._path, custom_ops=self.graph.custom_ops), self.loading, self.address)

    def followed_by(self, other: "Subject") -> "Subject":
        stages = self.stages or {self.stem: self.whole}
        name = fresh_name(other.stem, set(stages))
        links = find_links({key: graph_of(each) for key, each in (stages | {name: other.whole}).items()}, {})
        if name not in {stage for pair in links.items() for stage, _ in pair}:
            takes, gives = quoted(other.graph.inputs), quoted(self.graph.outputs)
            raise OxinbError(
                f"Stages are joined by name, but '{other.model.name}' takes {takes}, and the model gives {gives}. "
                "To join others, open an oxinb.Pipeline that has those links."
            )
        own = "**model.stages" if self.stages else f"{self.stem!r}: model"
        second = other.loading[0].removeprefix("model = ")
        kept = self.model.links if isinstance(self.model, Pipeline) else {}
        line = f"model = oxinb.Pipeline({{{own}, {name!r}: {second}}}{f', {kept!r}' if kept else ''})"
        return Subject(Pipeline(stages | {name: other.whole}, kept), (*self.loading, line), joins=(self, other))

    @cached_property
    def _path(self) -> str:
        return _absolute(self.whole) if self.address else ""

    @cached_property
    def _stamp(self) -> Hashable:
        return stamp(self.whole._files)


def _absolute(model: Model) -> str:
    """Its address, in a form that holds in any working folder."""
    address = model._address or ""
    if address.startswith(("sample:", "hf://")):
        return address
    return str(folder.absolute() if (folder := user_path(address)).is_dir() else model._files[0])


def stamp(paths: Iterable[Path]) -> Hashable:
    """Changes when one of these files, or one in these folders, is written."""
    found = []
    for path in paths:
        with suppress(OSError, ValueError):
            files = sorted([*path.iterdir(), *path.glob("test_data_set_*/*")]) if path.is_dir() else [path]
            stats = ((each, each.stat()) for each in files)
            found += [(each, stat.st_size, stat.st_mtime_ns) for each, stat in stats]
    return tuple(found)


def open_address(address: Any) -> Subject | Result:
    if isinstance(address, Result):
        return address
    text = unquoted(address) if isinstance(address, str | os.PathLike) else ""
    if text.lower().endswith(".oxinb") or text.startswith(RECORDED):
        result: Result = load_run(text)
        return result
    return Subject.of(load(address))


def keep_upload(name: str, data: bytes) -> str:
    """Its path in the cache, which no other file ever has, so that the explorer's code finds the same one."""
    file = cache_dir() / "uploads" / hashlib.sha256(data).hexdigest()[:12] / file_name(name)
    if not file.exists():
        with atomic_write(file) as partial:
            partial.write_bytes(data)
    return str(file)


def file_name(text: str) -> str:
    """One that every system takes."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*\ud800-\udfff]', "_", text).strip(". ")[-80:] or "file"
