"""What a model is fed: the user's own values, checked, and generated ones for the rest."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape, ValueType, numpy_type, type_name
from oxinb.model.inputs.generation import SEQUENCE_ITEMS, Generator
from oxinb.model.inputs.given import Feeds as Feeds
from oxinb.model.inputs.given import Given as Given
from oxinb.model.inputs.given import checked as checked
from oxinb.model.inputs.guesses import first_guess
from oxinb.model.inputs.sizes import Guess, Shapes, Sizes, choose_sizes
from oxinb.model.io.limits import check_input_bytes
from oxinb.wording import listing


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


def sizes_for(copy: ModelGraph, own: Feeds, shapes: Shapes | None, guess: Guess | None = None) -> Sizes:
    """The shapes of the user's `own` values, then those asked for, then those of the guess (by default the first)."""
    asked = choose_sizes(copy.inputs, shapes)
    for name, actual in shapes_of(own).items():
        if name in (shapes or {}) and asked.shapes.get(name) != actual:
            raise OxinbError(f"shapes asks for {asked.shapes.get(name)} for '{name}', but its value is {actual}.")
    return choose_sizes(copy.inputs, {**(shapes or {}), **shapes_of(own)}, guess or first_guess(copy))


def make_inputs(copy: ModelGraph, given: Given, shapes: Shapes | None, seed: int, guess: Guess | None = None) -> Inputs:
    """Without a run. `measure.feeding` finds a guess that works."""
    own = checked(copy, given)
    guess = guess or (first_guess(copy) if len(own) < len(copy.inputs) else Guess())
    sizes = sizes_for(copy, own, shapes, guess)
    check_input_bytes(
        sum(_bytes(name, copy.inputs[name], shape) for name, shape in sizes.shapes.items() if name not in own)
    )
    generator = Generator(copy, sizes, seed, guess.style)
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


def what_was_chosen(table: pd.DataFrame) -> list[str]:
    """An `Inputs.table` in sentences, which say how to change it."""
    rows = table.to_dict("records")
    sentences = []
    if sizes := [f"'{row['name']}' {row['shape']}" for row in rows if row["shape_from"] == "oxinb"]:
        sentences.append(f"oxinb chose the sizes {listing(sizes, most=4)}. Pass shapes= to change them.")
    if values := [f"'{row['name']}' is {row['values']}" for row in rows if row["values"] != "yours"]:
        sentences.append(f"The values are made up: {listing(values, most=4)}. Pass inputs= to use your own.")
    return sentences


def _bytes(name: str, declared: ValueType, shape: Shape) -> int:
    if type_name(declared.element) == "unknown":
        raise OxinbError(f"The file declares no type that oxinb can make for input '{name}'. Pass inputs={{...}}.")
    items = SEQUENCE_ITEMS if declared.kind == "sequence" else 1
    return items * math.prod(max(size, 1) for size in shape) * numpy_type(declared.element).itemsize
