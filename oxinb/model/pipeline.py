"""Models that run one after the other."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pandas as pd

from oxinb.errors import OxinbError, OxinbWarning
from oxinb.folders import digest, whole_folder
from oxinb.graph.staged import StagedGraph
from oxinb.graph.walk import fresh_name
from oxinb.model.code.render import code_for, pipeline_script
from oxinb.model.io.saving import models_using
from oxinb.model.links import decoder_pair, find_links, joined
from oxinb.model.model import Model, ModelLike, graph_of, load_model
from oxinb.paths import PathLike, files_read, sparing, user_path
from oxinb.wording import count, listing, quoted

_UNRECORDED_SCRIPTS = ("13b0e6194cd1ce7a", "08816e31691f1c7b")  # digests of run.py in folders that have no record


class Pipeline:
    """Models that run as one. An input is fed by another stage's output of the same name, or as `links` says:
    {"decoder.encoder_hidden_states": "encoder.last_hidden_state"}.

    stages: the models by name, in running order.  links: all that there are, those found by name included.
    provider: each stage's, if `advise` made the pipeline; else "directml".
    """

    def __init__(self, stages: Mapping[str, ModelLike], links: Mapping[str, str] | None = None) -> None:
        if not (isinstance(stages, Mapping) and stages and all(isinstance(name, str) and name for name in stages)):
            raise OxinbError("A pipeline is a dict of models by name, such as {'encoder': ..., 'decoder': ...}.")
        with sparing():
            models = {name: load_model(stage) for name, stage in stages.items()}
            files = files_read()
        graphs = {name: graph_of(model) for name, model in models.items()}
        found = find_links(graphs, {} if links is None else links)
        self._assemble(models, joined(graphs, found), files)
        linked = {port[0] for pair in found.items() for port in pair} | set(decoder_pair(graphs))
        if len(models) > 1 and (apart := models.keys() - linked):
            warnings.warn(f"Nothing joins {quoted(sorted(apart))} to another stage. See links=.", OxinbWarning, 2)

    def _assemble(self, models: Mapping[str, Model], whole: StagedGraph, files: Sequence[Path]) -> None:
        self._joined = whole
        self._unsplit: Model | None = None  # the one model that advise has cut it from
        self.stages: dict[str, Model] = {part.name: models[part.name] for part in whole.parts}
        givers = {name: f"{part.name}.{own}" for part in whole.parts for own, name in part.outputs.items()}
        takers = {f"{part.name}.{own}": name for part in whole.parts for own, name in part.inputs.items()}
        self.links = {taker: givers[name] for taker, name in takers.items() if name not in whole.inputs}
        self.name = " + ".join(self.stages)
        self.provider: dict[str, Any] = {
            name: getattr(model, "provider", "directml") for name, model in self.stages.items()
        }
        self._whole = Model(self.name, whole, files=files)

    @classmethod
    def _cut_from(cls, model: Model, whole: StagedGraph, stages: Mapping[str, Model]) -> Self:
        """Make a pipeline of one model's parts. It has that model's inputs and outputs, whichever stages share them."""
        pipeline = cls.__new__(cls)
        pipeline._assemble(stages, whole, model._files)
        pipeline._unsplit = model
        return pipeline

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes of all stages."""
        return tuple(note for model in self.stages.values() for note in model.notes)

    @property
    def inputs(self) -> pd.DataFrame:
        """The inputs that no link feeds. A name that several stages have is STAGE.NAME; by itself it feeds them all."""
        return self._whole.inputs

    @property
    def outputs(self) -> pd.DataFrame:
        """The outputs that no link takes."""
        return self._whole.outputs

    def save(self, folder: PathLike) -> list[Path]:
        """Write the models, and a run.py whose `run(feeds)` needs only onnxruntime and numpy. Returns the files."""
        folder, stages = user_path(folder), self._plan()
        outputs, cache = list(self._joined.outputs), list(self._joined.cache)
        plan = {"stages": stages, "outputs": outputs} | ({"cache": cache} if cache else {})
        texts = {
            "pipeline.json": json.dumps(plan, indent=1),
            "run.py": pipeline_script(stages, outputs, cache),
        }
        read = [file for model in (self._whole, *self.stages.values()) for file in model._files]
        with sparing(read), whole_folder(folder, _looks_saved, one_set="pipeline", needed_by=models_using) as new:
            for model, stage in zip(self.stages.values(), stages, strict=True):
                Model.save(model, new / stage["file"])
            for name, text in texts.items():
                (new / name).write_text(text, "utf-8", newline="\n")
        return [folder / name for name in (*(stage["file"] for stage in stages), *texts)]

    def code_for(self, language: str) -> str:
        """Code that runs the files which `save` writes, from their folder: "python", "csharp" or "cpp"."""
        if self._joined.cache:
            raise OxinbError("There is no such code for a pair of decoders. Use the run.py that save() writes.")
        return code_for(language, self._plan(), list(self._joined.outputs))

    def _plan(self) -> list[dict[str, Any]]:
        taken = {"con", "prn", "aux", "nul"}
        return [
            {
                "name": part.name,
                "file": fresh_name(re.sub(r"[^a-z0-9_-]", "_", part.name.lower())[:60], taken) + ".onnx",
                "inputs": {name: name for name in sorted(part.graph.defaults)} | dict(part.inputs),
                "outputs": dict(part.outputs),
                **({"when": part.when} if part.when else {}),
                **self.stages[part.name]._settings(),
            }
            for part in self._joined.parts
        ]

    def __repr__(self) -> str:
        stages = listing(f"{name} ({count(len(model.nodes), 'node')})" for name, model in self.stages.items())
        links = "".join(f"\n  link:    {giver} -> {taker}" for taker, giver in self.links.items())
        notes = "".join(f"\n  note:    {note}" for note in self.notes)
        return f"Pipeline of {stages}{links}\n{repr(self._whole).partition(chr(10))[2]}{notes}"


def _looks_saved(file: Path) -> bool:
    """Whether the file is part of a saved pipeline, going by the pipeline.json beside it."""
    try:
        stages = json.loads(file.with_name("pipeline.json").read_bytes())["stages"]
        models = [stage["file"] for stage in stages if {"name", "inputs", "outputs"} <= stage.keys()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
    if file.name == "run.py":
        return digest(file).startswith(_UNRECORDED_SCRIPTS)
    return bool(models) and (file.name == "pipeline.json" or file.name.removesuffix(".data") in models)
