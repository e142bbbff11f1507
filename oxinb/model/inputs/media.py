"""Turns pictures, sound and text into an input's values, and says what was done."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs import pictures, sound
from oxinb.model.inputs.files import read_inputs
from oxinb.model.inputs.geometry import geometry_of
from oxinb.model.inputs.guesses import first_guess
from oxinb.model.inputs.pictures import Pictures
from oxinb.model.inputs.roles import SIDE, says
from oxinb.model.inputs.sizes import Shapes, choose_sizes, dynamic_axes, parse_shapes
from oxinb.model.inputs.special_values import RATE
from oxinb.model.io import companions
from oxinb.paths import user_path
from oxinb.wording import count

_NUMPY_FILE = re.compile(r"\.npy\W*$", re.IGNORECASE)
_USUAL_STRIDE, _LARGEST_STRIDE, _USUAL_RATE = 32, 128, 16000

Values = list[tuple[Any, str]]  # one for each set of inputs, with its description


def is_media(path: Path) -> bool:
    if os.path.isdir(path):  # noqa: PTH112 - never raises
        return not any(path.glob("input_*.pb")) and bool(pictures.picture_files(path))
    return path.suffix.lower() in (*pictures.SUFFIXES, *sound.SUFFIXES)


def read_media(graph: ModelGraph, name: str, given: Mapping[str, Any], shapes: Shapes | None) -> Values | None:
    """None where the value that is given for the input is no path, text or `Pictures`."""
    value, declared = given[name], graph.inputs[name]
    if isinstance(value, list) and value and all(isinstance(each, str | os.PathLike | Pictures) for each in value):
        found = [read_media(graph, name, {**given, name: each}, shapes) for each in value]
        return [one for each in found for one in each or ()] or None
    if not isinstance(value, str | os.PathLike | Pictures) or declared.kind != "tensor" or "string" in declared.name:
        return None
    if isinstance(value, str) and declared.name in ("int64", "int32") and not _NUMPY_FILE.search(value):
        return _tokens(graph, name, value)
    path = user_path(value.path if isinstance(value, Pictures) else value)
    if path.suffix.lower() == ".npy":
        return [(each, "") for each in read_inputs(path, {name: declared})]
    whole, named = parse_shapes(graph.inputs, shapes or {})
    sizes = choose_sizes(graph.inputs, whole, named, first_guess(graph))
    shape = sizes.shapes.get(name, ())
    geometry = geometry_of(graph, name, len(shape))
    dynamic = {axis: dim for (own, axis), dim in dynamic_axes(graph.inputs).items() if own == name}
    free = [at for at, dim in dynamic.items() if name not in whole and dim not in named and at not in geometry.exact]
    if path.suffix.lower() in sound.SUFFIXES and not isinstance(value, Pictures):
        planned = tuple(1 if at == 0 and at in free and len(shape) > 1 else size for at, size in enumerate(shape))
        return sound.read_sound(path, name, declared, planned, _rate(graph, given), whole=len(shape) - 1 in free)
    sides = [at for at in free if sizes.roles[name, at] == SIDE and not geometry.table]
    stride = min(max(geometry.stride, _USUAL_STRIDE), _LARGEST_STRIDE) if geometry.stride > 1 else 1
    chosen = value if isinstance(value, Pictures) else Pictures(path)
    return pictures.read_pictures(chosen, name, declared, shape, sides, stride)


def _rate(graph: ModelGraph, given: Mapping[str, Any]) -> int | None:
    """What the model is told, or what its settings say."""
    for name in (each for each in graph.inputs if says(each, RATE)):
        return int(np.ravel(given.get(name, _USUAL_RATE))[0])
    rate = companions.settings(graph, "preprocessor_config.json").get("sampling_rate")
    return rate if isinstance(rate, int) and rate > 0 else None


def _tokens(graph: ModelGraph, name: str, text: str) -> Values:
    if (tokenizer := companions.tokenizer(graph)) is None:
        raise OxinbError(f"Text for input '{name}' needs a tokenizer.json beside the model. Or pass the token ids.")
    ids, dims = np.array(tokenizer.encode(text).ids, np.int64), graph.inputs[name].dims or (1, None)
    if not ids.size or (isinstance(dims[-1], int) and dims[-1] != ids.size):
        wanted = dims[-1] if isinstance(dims[-1], int) else "at least one"
        raise OxinbError(f"The text has {count(ids.size, 'token')}, and '{name}' takes {wanted}. Pass the token ids.")
    shape = (*(dim if isinstance(dim, int) else 1 for dim in dims[:-1]), ids.size)
    return [(np.broadcast_to(ids, shape).copy(), f"text, as {count(ids.size, 'token')} by its tokenizer.json")]
