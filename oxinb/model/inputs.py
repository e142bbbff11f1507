"""What a model is fed: the user's own values, checked, and generated ones for the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from onnx import TensorProto

from oxinb.errors import OxinbError
from oxinb.model.generation import Generator
from oxinb.model.sizes import Shapes, check_shape, choose_sizes
from oxinb.model.usage import Usage
from oxinb.model.values import Array, Shape, ValueType, is_float, numpy_type
from oxinb.model.working_copy import WorkingCopy
from oxinb.wording import quoted

Feeds = dict[str, Any]
Given = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

_MOST_TRIALS = 1000


@dataclass(frozen=True)
class Inputs:
    """Values by input name, and a table (name, type, shape, shape_from, values) that says where each came from."""

    feeds: Feeds
    table: pd.DataFrame

    @property
    def shapes(self) -> dict[str, Shape]:
        return shapes_of(self.feeds)

    def hint(self) -> str:
        """What to try when a run fails, if oxinb made any of this up."""
        made_up = self.table[self.table["values"] != "yours"]
        if made_up.empty:
            return ""
        fed = "; ".join(f"'{r['name']}' {r['shape']}, {r['values']}" for r in made_up.to_dict("records"))
        return f"oxinb fed {fed}. Pass shapes={{...}} or inputs={{...}} that the model accepts."


def shapes_of(feeds: Feeds) -> dict[str, Shape]:
    return {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}


def make_trials(copy: WorkingCopy, given: Given, shapes: Shapes | None, seed: int, trials: int) -> list[Inputs]:
    """Each of the user's sets of inputs; or, where values are made up, `trials` sets."""
    if not (isinstance(trials, int) and 1 <= trials <= _MOST_TRIALS):
        raise OxinbError(f"trials is a whole number from 1 to {_MOST_TRIALS:,}, not {trials!r}.")
    sets: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not sets:
        raise OxinbError("inputs is an empty list. Give at least one dict of arrays, or None.")
    made = [make_inputs(copy, each, shapes, seed + number) for number, each in enumerate(sets)]
    if len(made) == 1 and made[0].hint():
        made += [make_inputs(copy, sets[0], shapes, seed + number) for number in range(1, trials)]
    return made


def make_inputs(copy: WorkingCopy, given: Mapping[str, Any] | None, shapes: Shapes | None, seed: int) -> Inputs:
    own = checked(copy, {} if given is None else given)
    asked = choose_sizes(copy.inputs, shapes)
    for name, actual in shapes_of(own).items():
        if name in (shapes or {}) and asked.shapes.get(name) != actual:
            raise OxinbError(f"shapes asks for {asked.shapes.get(name)} for '{name}', but its value is {actual}.")
    sizes = choose_sizes(copy.inputs, {**(shapes or {}), **shapes_of(own)})
    generator = Generator(Usage(copy), seed)
    feeds, rows = {}, []
    for name, declared in copy.inputs.items():
        shape = sizes.shapes.get(name)
        if name in own:
            feeds[name], how = own[name], "yours"
        elif shape is None:
            raise OxinbError(f"The file declares no shape for input '{name}'. Pass shapes={{'{name}': (...)}}.")
        else:
            feeds[name], how = generator.value(name, declared, shape)
        origin = "the model" if declared.shape is not None else "oxinb" if name in sizes.chosen else "you"
        rows.append((name, declared.name, str(list(shape or ())), origin, how))
    return Inputs(feeds, pd.DataFrame(rows, columns=["name", "type", "shape", "shape_from", "values"]))


def checked(copy: WorkingCopy, given: Mapping[str, Any]) -> Feeds:
    """The user's values in the declared types. The runtime itself lets some wrong ones through."""
    if not isinstance(given, Mapping):
        raise OxinbError(f"inputs is a dict of arrays by input name ({quoted(copy.inputs)}).")
    if unknown := [name for name in given if name not in copy.inputs]:
        raise OxinbError(f"The model has no input {quoted(unknown)}. Its inputs are {quoted(copy.inputs)}.")
    feeds: Feeds = {}
    for name, value in given.items():
        declared = copy.inputs[name]
        if declared.kind == "tensor":
            feeds[name] = _as_declared(name, declared, value)
            check_shape(name, declared, feeds[name].shape)
        elif declared.kind == "sequence" and not declared.key:
            feeds[name] = [_as_declared(name, declared, item) for item in value]
        else:
            feeds[name] = value
    return feeds


def _as_declared(name: str, declared: ValueType, value: Any) -> Array:
    wanted = numpy_type(declared.element)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise OxinbError(f"The value for input '{name}' is not an array: {error}") from error
    if declared.element == TensorProto.STRING and array.dtype.kind in "OSU":
        words = [word.decode(errors="replace") if isinstance(word, bytes) else str(word) for word in array.flat]
        return np.array(words, dtype=object).reshape(array.shape)
    if array.dtype == wanted:
        return array
    # Python's and numpy's defaults are float64 and int64: narrow them, but never turn one kind into another.
    if is_float(array.dtype) and is_float(wanted):
        return array.astype(wanted)
    plain_numbers = array.dtype.kind in "iu" and (wanted.kind in "iu" or not isinstance(value, np.ndarray))
    if plain_numbers and np.array_equal(array.astype(wanted), array):
        return array.astype(wanted)
    raise OxinbError(
        f"Input '{name}' is {declared.name}, and the value given is {array.dtype}. "
        "Convert it with .astype(), after any scaling that the model expects."
    )
