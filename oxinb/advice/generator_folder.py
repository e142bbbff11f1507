"""Delivers a model with a cache of fixed length: a folder of its static graphs, and code that generates with them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

from onnx import ModelProto, TensorProto, external_data_helper

from oxinb.folders import whole_folder
from oxinb.graph.graph import ModelGraph
from oxinb.graph.serialising import serialised
from oxinb.model.code.render import generator_code
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.state import State
from oxinb.model.io import companions
from oxinb.model.io.detached import append_aligned, point_to_file
from oxinb.model.io.saving import models_using
from oxinb.model.model import Model
from oxinb.model.pipeline import Pipeline
from oxinb.paths import PathLike, sparing, user_path
from oxinb.rewrites.fixed_cache.build import FixedCache, fix_cache
from oxinb.runtime.providers import AT_RUN_TIME, GRAPH_CAPTURE
from oxinb.wording import size

_WEIGHTS, _PLAN = "weights.data", "generator.json"
_LARGE_TENSOR, _ALIGNMENT = 1024, 4096  # bytes


@dataclass(frozen=True)
class Generator:
    """Writes the files and the code of a model that generates with a cache of fixed length.

    graph: the whole model.  stages: the Candidates of its parts.  feeds: give the shapes of an encoder's inputs.
    """

    graph: ModelGraph
    stages: list[Any]
    state: State
    feeds: Feeds
    max_length: int

    def code_for(self, language: str) -> str:
        """Write the loop that generates. Only Python's replays the step."""
        return generator_code(language, self._plan(self._static_graphs(may_replay=language == "python")))

    def save(self, path: PathLike) -> list[Path]:
        """Write the static graphs, one file of weights that they share, the plan and run.py. Returns the files."""
        for stage in self.stages:
            stage._check_weights()
        folder, plan = user_path(path), self._plan(fixed := self._static_graphs())
        texts = {_PLAN: json.dumps(plan, indent=1), "run.py": generator_code("python", plan)}
        read = [file for stage in self.stages for file in stage._files]
        with sparing(read), whole_folder(folder, lambda _: False, one_set="generator", needed_by=models_using) as new:
            with (new / _WEIGHTS).open("wb") as weights:
                offsets: dict[bytes, int] = {}
                for stage, graph in zip(plan["stages"], fixed.graphs.values(), strict=True):
                    (new / stage["file"]).write_bytes(serialised(_with_weights_in(weights, offsets, graph)))
            for name, text in texts.items():
                (new / name).write_text(text, "utf-8", newline="\n")
        return [folder / name for name in (*(stage["file"] for stage in plan["stages"]), _WEIGHTS, *texts)]

    def _static_graphs(self, *, may_replay: bool = True) -> FixedCache:
        fixed = fix_cache(self.graph, self.state, self.max_length, self.feeds)
        return fixed.replayed() if may_replay and self.stages[-1].provider.fusion == AT_RUN_TIME else fixed

    def _plan(self, fixed: FixedCache) -> dict[str, Any]:
        """Describe the sessions, inputs and special tokens, for the code templates and generator.json."""
        stages, shapes = [], dict[str, Any]()
        for at, (name, graph) in enumerate(fixed.graphs.items()):
            settings: dict[str, Any] = self.stages[at if name.startswith("encoder") else -1]._settings()
            config = {key: value for key, value in settings["config"].items() if key != GRAPH_CAPTURE}
            settings["config"] = config | ({GRAPH_CAPTURE: "1"} if name == "step" and "upload" in fixed.graphs else {})
            stages.append({"name": name, "file": f"{name}.onnx", **settings})
            shapes |= {
                input_name: f"{declared.name} {declared.shape_text}" for input_name, declared in graph.inputs.items()
            }
        source = [name for name in fixed.plan["source"] if name in shapes]
        start = companions.start_tokens(self.graph) or self.feeds[self.state.tokens].ravel().tolist()
        # A graph leaves its outputs on the device only if all that follow are there too.
        on_device = takewhile(lambda stage: stage["provider"][0] == "DmlExecutionProvider", reversed(stages))
        return fixed.plan | {
            "source": source,
            "shapes": {name: shapes[name] for name in source},
            "start": start if fixed.plan["before"] else [],
            "end": companions.end_tokens(self.graph),
            "on_device": [stage["name"] for stage in on_device],
            "stages": stages,
        }


class GeneratorPipeline(Pipeline):
    """An encoder and a decoder whose cache has a fixed length."""

    def __init__(self, stages: Mapping[str, Model], links: Mapping[str, str], state: State, feeds: Feeds) -> None:
        super().__init__(stages, links)
        self._state, self._feeds = state, feeds

    def save(self, folder: PathLike) -> list[Path]:
        """Write the static graphs, and a run.py with `generate(features_or_ids, max_tokens)`. Returns the files."""
        return self._generator.save(folder)

    def code_for(self, language: str) -> str:
        """Code that generates with the files which `save` writes, from their folder: "python", "csharp" or "cpp"."""
        return self._generator.code_for(language)

    @property
    def _generator(self) -> Generator:
        length = max(getattr(provider, "max_length", None) or 0 for provider in self.provider.values())
        return Generator(self._joined, list(self.stages.values()), self._state, self._feeds, length)


def memory_note(fixed: FixedCache) -> str:
    """Say how much memory the cache takes, and the second session that reads the prompt."""
    caches = [declared for name, declared in fixed.graphs["step"].inputs.items() if name.startswith("past.")]
    note = f"The cache takes {size(2 * sum(declared.bytes or 0 for declared in caches))}, in two sets of buffers."
    if "prompt" not in fixed.graphs:
        return note
    weights = sum(map(_bytes, fixed.graphs["prompt"].weights.values()))
    return (
        f"{note} A second session reads the prompt, {fixed.plan['piece']} tokens at a time, and takes about "
        f"{size(weights)} more for its own copy of the weights."
    )


def _bytes(tensor: TensorProto) -> int:
    is_external = tensor.data_location == TensorProto.EXTERNAL
    return (external_data_helper.ExternalDataInfo(tensor).length or 0) if is_external else tensor.ByteSize()


def _with_weights_in(file: BinaryIO, offsets: dict[bytes, int], graph: ModelGraph) -> ModelProto:
    """Append the graph's large weights to the file, and return the model that points to them.

    `offsets` has the weights that are there already, by digest, so that the graphs share them.
    """
    proto = graph.edit()
    for tensor in proto.graph.initializer:
        is_external, loaded = tensor.data_location == TensorProto.EXTERNAL, TensorProto()
        loaded.CopyFrom(tensor)
        if is_external:
            external_data_helper.load_external_data_for_tensor(loaded, str(graph.weights_folder))
        if len(data := loaded.raw_data) < _LARGE_TENSOR:
            tensor.CopyFrom(loaded)
            continue
        if (digest := hashlib.sha256(data).digest()) not in offsets:
            offsets[digest] = append_aligned(file, data, _ALIGNMENT)
        point_to_file(tensor, location=_WEIGHTS, offset=offsets[digest], length=len(data))
    return proto
