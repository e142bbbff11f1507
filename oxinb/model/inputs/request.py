"""What a model is fed: the user's `inputs` and `shapes`, checked once, and generated values for the rest."""

import copy
import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from oxinb.errors import OxinbError, OxinbWarning
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape, ValueType, numpy_type, type_name
from oxinb.model.inputs.generation import SEQUENCE_ITEMS, Generator
from oxinb.model.inputs.given import Feeds, Given, Own, first_set
from oxinb.model.inputs.guesses import first_guess
from oxinb.model.inputs.lengths import check_lengths, consistent_sizes
from oxinb.model.inputs.roles import is_mask
from oxinb.model.inputs.sizes import Axis, Guess, Shapes, Sizes, parse_shapes
from oxinb.model.inputs.special_values import positions_by_mask
from oxinb.model.inputs.state import state_of, token_input
from oxinb.model.io.limits import check_input_bytes
from oxinb.model.spill import Spilled
from oxinb.rows import table_of
from oxinb.wording import count

GIVEN, IMPLIED = "yours", "implied"
_MOST_CUTS = 4  # that a description spells out for the later sets


class ShapeSource(StrEnum):
    MODEL = "the model"
    OXINB = "oxinb"
    USER = "you"


@dataclass(frozen=True)
class InputRow:
    """`values` starts with GIVEN, or says how they were generated: after IMPLIED, where a prompt leaves no choice."""

    name: str
    type: str
    shape: str
    shape_from: ShapeSource
    values: str

    @property
    def is_given(self) -> bool:
        return self.values.startswith(GIVEN)

    @property
    def is_implied(self) -> bool:
        return self.values.startswith(IMPLIED)


@dataclass(frozen=True)
class Inputs:
    """One set of values by input name, with where each came from. `step` counts the calls that led up to it.

    `cuts` says, by input, what of the user's files is not fed. The rows say it too.
    """

    feeds: Feeds
    rows: tuple[InputRow, ...]
    sizes: Sizes
    step: int = 0
    cuts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def shapes(self) -> dict[str, Shape]:
        return shapes_of(self.feeds)

    @property
    def table(self) -> pd.DataFrame:
        return table_of(InputRow, self.rows)

    @property
    def generated(self) -> list[InputRow]:
        return [row for row in self.rows if not row.is_given]

    def hint(self) -> str:
        """What to try when a run fails, if oxinb made any of this up."""
        fed = "; ".join(f"'{row.name}' {row.shape}, {row.values}" for row in self.generated)
        return fed and f"oxinb fed {fed}. Pass shapes={{...}} or inputs={{...}} that the model accepts."

    def spilled(self) -> "Inputs":
        """The same, but its `feeds` are on disk while nobody holds them."""
        return _SpilledInputs(*(getattr(self, each.name) for each in fields(self)))


class _SpilledInputs(Inputs):
    @property
    def feeds(self) -> Feeds:
        spilled: Spilled = vars(self)["_feeds"]
        return spilled.load()

    @feeds.setter
    def feeds(self, values: Feeds) -> None:
        vars(self)["_feeds"] = Spilled.of(values)


class InputRequest:
    """The user's `own` values and `shapes`. This is the one place where `shapes` is read; a bad one raises here."""

    def __init__(self, graph: ModelGraph, own: Feeds, shapes: Shapes | None) -> None:
        self.graph, self.own = graph, own
        self._whole, self._named = parse_shapes(graph.inputs, {} if shapes is None else shapes)
        for name, actual in shapes_of(own).items():
            if self._whole.setdefault(name, actual) != actual:
                raise OxinbError(f"shapes asks for {self._whole[name]} for '{name}', but its value is {actual}.")
            for dim, size in zip(graph.inputs[name].dims or (), actual, strict=False):
                if isinstance(dim, str) and self._named.get(dim, size) != size:
                    asked = f"shapes asks for {dim}={self._named.pop(dim)}"
                    warnings.warn(f"{asked}, but the value of '{name}' has {size}, which is used.", OxinbWarning, 2)

    @property
    def is_complete(self) -> bool:
        return len(self.own) == len(self.graph.inputs)

    @property
    def key(self) -> Hashable:
        """Equal for requests that the same guess suits."""
        # A single value is often a switch, such as a sample rate, which decides the sizes that work.
        switches = {name: str(self.own[name]) for name, shape in shapes_of(self.own).items() if math.prod(shape) == 1}
        return frozenset(self.own), *(frozenset(each.items()) for each in (self._whole, self._named, switches))

    def resized(self, whole: Shapes, axes: Mapping[Axis, int] | None = None) -> "InputRequest":
        """With these whole shapes, and these sizes of single `axes`, in place of what was asked for them."""
        other = copy.copy(self)
        other._whole, other._named = self._whole | parse_shapes(self.graph.inputs, whole)[0], dict(self._named)
        for (name, axis), size in (axes or {}).items():
            if isinstance(dim := (self.graph.inputs[name].dims or ())[axis], str):
                other._named[dim] = size
            if shape := other._whole.get(name):
                other._whole[name] = (*shape[:axis], size, *shape[axis + 1 :])
        return other

    def sizes(self, guess: Guess | None = None) -> Sizes:
        """`guess` fills in what the request leaves open; by default it is the first, which needs no run.

        Sizes that contradict each other raise here.
        """
        guess = guess or (Guess() if self.is_complete else first_guess(self.graph))
        return consistent_sizes(self.graph, self._whole, self._named, guess, self.own)

    def made_up_bytes(self, sizes: Sizes) -> int:
        return sum(_bytes(n, self.graph.inputs[n], each) for n, each in sizes.shapes.items() if n not in self.own)

    def make(self, seed: int, guess: Guess | None = None) -> Inputs:
        declared, own, sizes = self.graph.inputs, self.own, self.sizes(guess)
        check_input_bytes(self.made_up_bytes(sizes))
        generator = Generator(self.graph, sizes, seed, guess.style if guess else 0)
        feeds, rows, implied = {}, [], set() if sizes.cached else _implied_by_prompt(self.graph, own)
        for name, each in declared.items():
            shape = sizes.shapes.get(name)
            if name in own:
                feeds[name], how = own[name], _described(own, name)
            elif shape is None:
                raise OxinbError(f"The file declares no shape for input '{name}'. Pass shapes={{'{name}': (...)}}.")
            else:
                feeds[name], how = positions_by_mask(name, each, shape, own) or generator.value(name, each, shape)
                how = f"{IMPLIED}: {how}" if name in implied else how
            chooser = ShapeSource.OXINB if name in sizes.chosen else ShapeSource.USER
            source = chooser if each.shape is None else ShapeSource.MODEL
            rows.append(InputRow(name, each.name, str(list(shape or ())), source, how))
        if own:
            check_lengths(self.graph, feeds)
        return Inputs(feeds, tuple(rows), sizes, cuts=getattr(own, "cuts", {}))


def _implied_by_prompt(graph: ModelGraph, own: Feeds) -> set[str]:
    """The masks, positions and empty cache that go with the user's tokens."""
    if not token_input({name: graph.inputs[name] for name in own}):
        return set()
    return state_of(graph).filled | set(filter(is_mask, graph.inputs))


def make_inputs(graph: ModelGraph, given: Given, shapes: Shapes | None, seed: int) -> Inputs:
    """By the first guess. `Workload` finds one that works."""
    return InputRequest(graph, first_set(graph, given, shapes), shapes).make(seed)


def with_all_cuts(sets: Sequence[Inputs]) -> list[Inputs]:
    """Results describe the first set, so its rows also say what was cut from the others."""
    first, rows, cuts = sets[0], [], {}
    for row in first.rows:
        said = first.cuts.get(row.name, ())
        cuts[row.name] = tuple(dict.fromkeys(cut for fed in sets for cut in fed.cuts.get(row.name, ())))
        new = [cut for cut in cuts[row.name] if cut not in said]
        if more := len(new[_MOST_CUTS:]):
            new[_MOST_CUTS:] = [f"The other files have {count(more, 'more cut')}"]
        rows.append(replace(row, values=". ".join([row.values, *new])))
    return [replace(first, rows=tuple(rows), cuts=cuts), *sets[1:]]


def _described(own: Feeds, name: str) -> str:
    """GIVEN, with what was done to make the value, and what was left out."""
    how, cuts = (own.how.get(name), own.cuts.get(name, ())) if isinstance(own, Own) else ("", ())
    return ". ".join([f"{GIVEN}: {how}" if how else GIVEN, *cuts])


def shapes_of(feeds: Feeds) -> dict[str, Shape]:
    return {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}


def _bytes(name: str, declared: ValueType, shape: Shape) -> int:
    if type_name(declared.element) == "unknown":
        raise OxinbError(f"The file declares no type that oxinb can make for input '{name}'. Pass inputs={{...}}.")
    items = SEQUENCE_ITEMS if declared.kind == "sequence" else 1
    return items * math.prod(max(size, 1) for size in shape) * numpy_type(declared.element).itemsize
