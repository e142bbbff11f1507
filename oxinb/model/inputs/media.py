"""Turns the files and text that are given for an input into its values, and says what was done."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape
from oxinb.model.inputs import tokens
from oxinb.model.inputs.files import data_sets, read_arrays
from oxinb.model.inputs.formats import (
    Format,
    Value,
    check_format,
    contents,
    files_of,
    format_of,
    formats_in,
    input_path,
    short_name,
)
from oxinb.model.inputs.geometry import geometry_of
from oxinb.model.inputs.guesses import first_guess
from oxinb.model.inputs.pictures import Pictures, read_pictures, takes_pictures
from oxinb.model.inputs.processed import normalised, or_plain, processed_pictures, sound_features
from oxinb.model.inputs.prompts import is_chat
from oxinb.model.inputs.roles import CHANNELS, SIDE, says
from oxinb.model.inputs.sizes import Shapes, choose_sizes, dynamic_axes, parse_shapes
from oxinb.model.inputs.sound import Stretches, read_sounds, takes_samples
from oxinb.model.inputs.special_values import RATE
from oxinb.model.inputs.state import token_input
from oxinb.model.io import companions
from oxinb.model.io.processors import UnusableConfig
from oxinb.paths import unquoted, user_path
from oxinb.wording import shorten

_USUAL_STRIDE, _LARGEST_STRIDE, _USUAL_RATE, _HIGHEST_RATE = 32, 128, 16000, 10**6
_FEATURES = r"features$|mel|fbank"


def is_media(path: Path) -> bool:
    """Whether it is a picture, a sound or a folder of them. Test sets come first, and arrays if there are more."""
    kinds = [format_of(each) for each in contents(path) or [path]]
    media = kinds.count(Format.PICTURE) + kinds.count(Format.SOUND)
    return media >= max(kinds.count(Format.ARRAY), 1) and not data_sets(path)


def read_media(
    graph: ModelGraph, name: str, given: Mapping[str, Any], shapes: Shapes | None, stretches: Stretches
) -> Iterable[Value] | None:
    """A value for each set of inputs, read when it is reached. None where what is given is no path or text."""
    value, declared = given[name], graph.inputs[name]
    if declared.kind != "tensor":
        return None
    if "string" in declared.name:
        return _strings(graph, name, value)
    takes_ids = tokens.takes_ids(declared)
    takes_rows = len(declared.dims or ()) == 2 and (len(graph.inputs) == 1 or token_input({name: declared}))
    if takes_ids and (is_chat(value) or (takes_rows and tokens.is_sequence(value))):
        return tokens.tokens_of(graph, name, value)
    if (
        isinstance(value, list | tuple)
        and value
        and all(isinstance(v, str | os.PathLike | Pictures) or is_chat(v) for v in value)
    ):
        return chain.from_iterable(
            read_media(graph, name, {**given, name: each}, shapes, stretches) or () for each in value
        )
    if not isinstance(value, str | os.PathLike | Pictures):
        return None
    if takes_ids and isinstance(value, str) and not tokens.names_a_path(value):
        return tokens.tokens_of(graph, name, value)
    path = input_path(value.path if isinstance(value, Pictures) else value)
    formats = {Format.PICTURE} if isinstance(value, Pictures) else formats_in(path)
    if not isinstance(value, Pictures) and (data_sets(path) or (Format.ARRAY in formats and not is_media(path))):
        return read_arrays(path, name, graph.inputs)
    if takes_ids and (Format.TEXT in formats or not formats):
        return tokens.tokens_in(graph, name, path)
    return _pictures_or_sounds(
        graph, name, value if isinstance(value, Pictures) else path, formats, given, shapes, stretches
    )


def _pictures_or_sounds(
    graph: ModelGraph,
    name: str,
    source: Path | Pictures,
    formats: set[Format],
    given: Mapping[str, Any],
    shapes: Shapes | None,
    stretches: Stretches,
) -> Iterable[Value]:
    declared, (whole, named) = graph.inputs[name], parse_shapes(graph.inputs, shapes or {})
    sizes = choose_sizes(graph.inputs, whole, named, first_guess(graph))
    shape: Shape = sizes.shapes.get(name, ())
    geometry = geometry_of(graph, name, len(shape))
    dynamic = {axis: dim for (own, axis), dim in dynamic_axes(graph.inputs).items() if own == name}
    free = [at for at, dim in dynamic.items() if name not in whole and dim not in named and at not in geometry.exact]
    if isinstance(source, Path):
        if Format.SOUND in formats and not (Format.PICTURE in formats and takes_pictures(declared, shape)):
            single = [at for at in free if sizes.roles[name, at] == CHANNELS or (at == 0 and len(shape) > 1)]
            planned = tuple(1 if at in single else size for at, size in enumerate(shape))
            plain = partial(read_sounds, source, name, declared, planned, free, _rate(graph, given), stretches)
            if takes_samples(declared, planned, free) and not (len(shape) > 2 and says(name, _FEATURES)):
                return or_plain(normalised(graph, name, plain()), plain)
            features = sound_features(graph, name, source, shape)
            return chain([first], features) if (first := next(features, None)) else plain()
        if Format.PICTURE not in formats and not takes_pictures(declared, shape) and not os.path.isdir(source):  # noqa: PTH112
            check_format(source)
            raise OxinbError(
                f"Input '{name}' is {declared.name} {declared.shape_text}. It takes an array, or the path of an .npy, "
                f".npz, .pb or sound file, which {short_name(source)} is not."
            )
    sides = [at for at in free if sizes.roles[name, at] == SIDE and not geometry.table]
    stride = min(max(geometry.stride, _USUAL_STRIDE), _LARGEST_STRIDE) if geometry.stride > 1 else 1
    if isinstance(source, Pictures):
        return read_pictures(source, name, declared, shape, sides, stride)
    plain = partial(read_pictures, Pictures(source), name, declared, shape, sides, stride)
    return (
        or_plain(processed_pictures(graph, name, source, shape, sides), plain)
        if takes_pictures(declared, shape)
        else plain()
    )


def _strings(graph: ModelGraph, name: str, value: Any) -> Iterable[Value] | None:
    """Text stands for itself, unless it names a file of text or arrays. Text in a list always does."""
    if isinstance(value, list | tuple) and value and all(isinstance(each, os.PathLike) for each in value):
        return chain.from_iterable(_strings(graph, name, each) or () for each in value)
    if not isinstance(value, str | os.PathLike):
        return None
    shape = [dim if isinstance(dim, int) else 1 for dim in graph.inputs[name].dims or ()]
    if isinstance(value, str) and not (
        tokens.names_a_path(value) and format_of(Path(unquoted(value))) in (Format.TEXT, Format.ARRAY)
    ):
        return [Value(np.full(shape, value, object))]
    if Format.ARRAY in formats_in(path := user_path(value)):
        return read_arrays(path, name, graph.inputs)
    files, cuts = files_of(path, Format.TEXT)
    return (Value(np.full(shape, tokens.read_text(f), object), f"text in {short_name(f)}", cuts) for f in files)


def _rate(graph: ModelGraph, given: Mapping[str, Any]) -> int | None:
    """What the model is told, or what its settings say."""
    for name in (each for each in graph.inputs if says(each, RATE)):
        told = given.get(name, _USUAL_RATE)
        if isinstance(told, str | os.PathLike) and Format.SOUND not in formats_in(user_path(told)):
            told = next(iter(read_media(graph, name, {name: told}, None, Stretches()) or [Value(told)])).array
        rates = np.ravel(np.asarray(told, object)).tolist()
        if not (rates and isinstance(rates[0], Real) and 1 <= float(rates[0]) <= _HIGHEST_RATE):
            raise OxinbError(f"Input '{name}' is a sample rate, such as 16000, which {shorten(repr(told), 40)} is not.")
        return int(float(rates[0]))
    with suppress(UnusableConfig):  # reading the sound says so
        rate = companions.preprocessing(graph, companions.SOUND)[1].get("sampling_rate")
        return int(rate) if isinstance(rate, int | float) and 1 <= rate <= _HIGHEST_RATE else None
    return None
