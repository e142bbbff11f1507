"""The user's own values: from dicts, arrays or files, checked against what the model declares."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
from onnx import TensorProto

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, ValueType, is_float, numpy_type
from oxinb.model.inputs.files import read_inputs
from oxinb.model.inputs.formats import Value, input_path
from oxinb.model.inputs.lengths import check_lengths
from oxinb.model.inputs.media import is_media, read_media
from oxinb.model.inputs.pictures import Pictures
from oxinb.model.inputs.prompts import Chat, is_chat
from oxinb.model.inputs.sizes import Shapes, check_shape
from oxinb.model.inputs.sound import Stretches
from oxinb.model.inputs.tokens import is_sequence
from oxinb.model.inputs.unnamed import check_unambiguous, data_input, for_the_encoder, is_prompt, prompt_input
from oxinb.wording import quoted

Feeds = dict[str, Any]
_Source = Mapping[str, Any] | Array | str | os.PathLike[str] | Pictures | Chat | Sequence[int]
Given = _Source | Sequence[_Source] | None


class Own(Feeds):
    """One set of the user's values. For those that come from a file or text, `how` says what was done to make them,
    and `cuts` what was left out.
    """

    def __init__(
        self, values: Mapping[str, Any], how: Mapping[str, str], cuts: Mapping[str, tuple[str, ...]] | None = None
    ) -> None:
        super().__init__(values)
        self.how, self.cuts = how, cuts or {}


def own_sets(graph: ModelGraph, given: Given, shapes: Shapes | None = None) -> list[Own]:
    """At least one set of values, in the declared types. A set may leave inputs out."""
    return list(each_set(graph, given, shapes))


def each_set(graph: ModelGraph, given: Given, shapes: Shapes | None = None) -> Iterator[Own]:
    """The same sets, each read when it is reached, so that they need not be in memory together."""
    return (each for source in each_source(graph, given) for each in _sets(graph, source, shapes))


def first_set(graph: ModelGraph, given: Given, shapes: Shapes | None = None) -> Own:
    return next(each_set(graph, given, shapes))


def each_source(graph: ModelGraph, given: Given) -> Iterator[Mapping[str, Any]]:
    """Yield each set of values by input name, with pictures, sound and text still as they were given."""
    prompt = prompt_input(graph) if given is not None else ""
    is_several = isinstance(given, list | tuple) and not is_chat(given) and not (prompt and is_sequence(given))
    sources: list[Any] = list(given) if is_several else [{} if given is None else given]  # type: ignore[arg-type]
    if not sources:
        raise OxinbError("inputs is an empty list. Give at least one dict of arrays, or None.")
    for source in sources:
        if prompt and isinstance(source, str):
            check_unambiguous(source, prompt)
        if prompt and is_prompt(source):
            yield {prompt: source}
            continue
        if is_chat(source):
            raise OxinbError(f"Chat messages are for a model that takes tokens. Its inputs are {quoted(graph.inputs)}.")
        path = input_path(source) if isinstance(source, str | os.PathLike) else None
        if isinstance(source, Pictures) or (path and is_media(path)):
            yield {data_input(graph): source}
        elif path:
            for found in read_inputs(path, graph.inputs):
                values = _by_name(graph, found.array)
                yield Own(values, {}, dict.fromkeys(islice(values, 1), found.cuts))
        else:
            yield for_the_encoder(graph, _by_name(graph, source))


def _sets(graph: ModelGraph, given: Mapping[str, Any], shapes: Shapes | None) -> Iterator[Own]:
    names, stretches = [name for name in given if name in graph.inputs], Stretches()
    media = {name: own for name in names if (own := read_media(graph, name, given, shapes, stretches))}
    for read in _in_step(media):
        values = _checked(graph, {**given, **{name: each.array for name, each in read.items()}})
        how = {**getattr(given, "how", {}), **{name: each.how for name, each in read.items()}}
        yield Own(values, how, {**getattr(given, "cuts", {}), **{name: each.cuts for name, each in read.items()}})


def _in_step(media: Mapping[str, Iterable[Value]]) -> Iterator[dict[str, Value]]:
    """The inputs' first values, then their second, and so on. An input with only one has it in every set."""
    single, several = dict[str, Value](), dict[str, Iterator[Value]]()
    for name, values in media.items():
        first, *second = islice(rest := iter(values), 2)
        if second:
            several[name] = chain([first], second, rest)
        else:
            single[name] = first
    for number, row in enumerate(zip_longest(*several.values()) if several else [()]):
        if ended := [name for name, value in zip(several, row, strict=True) if value is None]:
            raise OxinbError(
                f"The files for {quoted(several)} make different numbers of inputs: {quoted(ended)} has only {number}."
            )
        yield single | dict(zip(several, row, strict=True))


def _by_name(graph: ModelGraph, value: Any) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, np.ndarray) and len(graph.inputs) == 1:
        return dict.fromkeys(graph.inputs, value)
    raise OxinbError(
        f"inputs is a dict of arrays by input name ({quoted(graph.inputs)}), an .npz file or a test_data_set folder; "
        f"not {type(value).__name__}. One array, or an .npy file, will do only for a model with one input."
    )


def _checked(graph: ModelGraph, given: Mapping[str, Any]) -> Feeds:
    """The runtime itself lets some wrong values through."""
    if unknown := [name for name in given if name not in graph.inputs]:
        raise OxinbError(f"The model has no input {quoted(unknown)}. Its inputs are {quoted(graph.inputs)}.")
    feeds: Feeds = {}
    for name, value in given.items():
        declared = graph.inputs[name]
        if declared.kind == "tensor":
            feeds[name] = _as_declared(name, declared, value)
            check_shape(name, declared, feeds[name].shape)
        elif declared.kind == "sequence" and not declared.key:
            if not isinstance(value, Iterable):
                raise OxinbError(f"Input '{name}' is a {declared.name}, so its value is a list of arrays.")
            feeds[name] = [_as_declared(name, declared, item) for item in value]
        else:
            feeds[name] = value
    check_lengths(graph, feeds)
    return feeds


def _as_declared(name: str, declared: ValueType, value: Any) -> Array:
    wanted = numpy_type(declared.element)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise OxinbError(f"The value for input '{name}' is not an array: {error}") from error
    if declared.element == TensorProto.STRING and array.dtype.kind in "OSU":
        try:
            words = [(word if isinstance(word, bytes) else str(word).encode()).decode() for word in array.flat]
        except UnicodeError as error:
            raise OxinbError(f"Input '{name}' takes UTF-8 text, which the value given is not: {error}.") from error
        return np.array(words, dtype=object).reshape(array.shape)
    if array.dtype == wanted:
        return array
    # Python's and numpy's defaults are float64 and int64: narrow them, but never turn one kind into another.
    if is_float(array.dtype) and is_float(wanted):
        with np.errstate(over="ignore"):  # the verdict says so
            return array.astype(wanted)
    plain_numbers = array.dtype.kind in "iu" and (wanted.kind in "iu" or not isinstance(value, np.ndarray))
    if plain_numbers and np.array_equal(array.astype(wanted), array):
        return array.astype(wanted)
    raise OxinbError(
        f"Input '{name}' is {declared.name}, and the value given is {array.dtype}. "
        "Convert it with .astype(), after any scaling that the model expects."
    )
