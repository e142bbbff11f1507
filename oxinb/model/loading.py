"""Loads whatever a user names: one model, or a folder's encoder and decoder."""

import os
from collections.abc import Sequence
from typing import Any, overload

from oxinb.model.io import layouts, sources
from oxinb.model.links import find_links
from oxinb.model.model import Model, ModelLike, graph_of, load_model, load_stages
from oxinb.model.pipeline import Pipeline
from oxinb.paths import PathLike, unquoted


@overload
def load(model: Pipeline, *, custom_ops: PathLike | Sequence[PathLike] = ()) -> Pipeline: ...
@overload
def load(model: ModelLike, *, custom_ops: PathLike | Sequence[PathLike] = ()) -> Model | Any: ...
def load(model: ModelLike | Pipeline, *, custom_ops: PathLike | Sequence[PathLike] = ()) -> Model | Pipeline:
    """Load a model from a file, a folder, bytes, a ModelProto, "sample:NAME", "hf://ORG/REPO" or a path in one.

    A folder with an encoder and a decoder gives a Pipeline. Where it has variants, `notes` says which was chosen.
    The argument is not changed, and external weights are not read. A Model or a Pipeline is returned as it is.
    custom_ops: libraries of custom operators, on the machine that runs the model. They are code, and will be run.
    """
    if isinstance(model, Pipeline):
        stages = {name: load_model(each, custom_ops=custom_ops) for name, each in model.stages.items()}
        return Pipeline(stages, model.links) if custom_ops else model
    if not isinstance(model, str | os.PathLike) or not (folder := sources.folder_at(model)):
        return load_model(model, custom_ops=custom_ops)
    stages = {name: load_model(each, custom_ops=custom_ops) for name, each in load_stages(folder).items()}
    if len(stages) == 1:
        return next(iter(stages.values()))
    if layouts.ENCODER in stages and not find_links({name: graph_of(each) for name, each in stages.items()}, {}):
        raise layouts.unrelated(folder.address, sorted([*folder.layout.files, *folder.layout.others]))
    pipeline = Pipeline(stages)
    pipeline._whole._address = unquoted(model)
    return pipeline
