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
from oxinb.remedies import Remedy
from oxinb.rows import table_of
from oxinb.wording import count

_MOST_CUTS = 4  # that a description spells out for the later sets


class ShapeSource(StrEnum):
    MODEL = "the model"
    OXINB = "oxinb"
    USER = "you"


class ValueSource(StrEnum):
    GIVEN = "you"
    PREPARED = "your data"  # such as a picture or a text, which oxinb has made into an array
    CUT = "part of your data"
    IMPLIED = "the prompt"  # which leaves no choice for masks, positions and an empty cache
    GENERATED = "oxinb"


@dataclass(frozen=True)
class InputRow:
    """One input of a set. `values` describes its values to the reader."""

    name: str
    type: str
    shape: str
    shape_from: ShapeSource
    values: str
    values_from: ValueSource = ValueSource.GENERATED

    @property
    def is_given(self) -> bool:
        return self.values_from in (ValueSource.GIVEN, ValueSource.PREPARED, ValueSource.CUT)

    @property
    def is_implied(self) -> bool:
        return self.values_from is ValueSource.IMPLIED

    def implied(self) -> "InputRow":
        """A copy which says that the user's prompt decided its values."""
        return replace(self, values=f"implied: {self.values}", values_from=ValueSource.IMPLIED)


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
        return fed and f"oxinb fed {fed}. {Remedy.FEED_OTHERWISE}"

    def spilled(self) -> "Inputs":
        """A copy whose `feeds` are on disk while nobody holds them."""
        return _SpilledInputs(*(getattr(self, attribute.name) for attribute in fields(self)))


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
        """A key that is equal for requests that the same guess suits."""
        # A single value is often a switch, such as a sample rate, which decides the sizes that work.
        switches = {name: str(self.own[name]) for name, shape in shapes_of(self.own).items() if math.prod(shape) == 1}
        return frozenset(self.own), *(frozenset(settings.items()) for settings in (self._whole, self._named, switches))

    def resized(self, whole: Shapes, axes: Mapping[Axis, int] | None = None) -> "InputRequest":
        """A copy that asks for these whole shapes, and these sizes of single `axes`, instead."""
        other = copy.copy(self)
        other._whole, other._named = self._whole | parse_shapes(self.graph.inputs, whole)[0], dict(self._named)
        for (name, axis), size in (axes or {}).items():
            if isinstance(dim := (self.graph.inputs[name].dims or ())[axis], str):
                other._named[dim] = size
            if shape := other._whole.get(name):
                other._whole[name] = (*shape[:axis], size, *shape[axis + 1 :])
        return other

    def sizes(self, guess: Guess | None = None) -> Sizes:
        """Decide every input's shape, or raise if the sizes contradict each other.

        `guess` fills in what the request leaves open; by default it is the first, which needs no run.
        """
        guess = guess or (Guess() if self.is_complete else first_guess(self.graph))
        return consistent_sizes(self.graph, self._whole, self._named, guess, self.own)

    def made_up_bytes(self, sizes: Sizes) -> int:
        made_up = {name: shape for name, shape in sizes.shapes.items() if name not in self.own}
        return sum(_bytes(name, self.graph.inputs[name], shape) for name, shape in made_up.items())

    def make(self, seed: int, guess: Guess | None = None) -> Inputs:
        """Make one set of inputs: the user's own values, and generated ones for the rest."""
        declared, own, sizes = self.graph.inputs, self.own, self.sizes(guess)
        check_input_bytes(self.made_up_bytes(sizes))
        generator = Generator(self.graph, sizes, seed, guess.style if guess else 0)
        feeds, rows, implied = {}, [], set() if sizes.cached else _implied_by_prompt(self.graph, own)
        for name, value in declared.items():
            shape, values_from = sizes.shapes.get(name), ValueSource.GENERATED
            if name in own:
                feeds[name], (how, values_from) = own[name], _describe_own(own, name)
            elif shape is None:
                raise OxinbError(f"The file declares no shape for input '{name}'. {Remedy.GIVE_SHAPE}")
            else:
                feeds[name], how = positions_by_mask(name, value, shape, own) or generator.value(name, value, shape)
            chooser = ShapeSource.OXINB if name in sizes.chosen else ShapeSource.USER
            shape_from = chooser if value.shape is None else ShapeSource.MODEL
            row = InputRow(name, value.name, str(list(shape or ())), shape_from, how, values_from)
            rows.append(row.implied() if name in implied - own.keys() else row)
        if own:
            check_lengths(self.graph, feeds)
        return Inputs(feeds, tuple(rows), sizes, cuts=getattr(own, "cuts", {}))


def _implied_by_prompt(graph: ModelGraph, own: Feeds) -> set[str]:
    """The masks, positions and empty cache that go with the user's tokens."""
    if not token_input({name: graph.inputs[name] for name in own}):
        return set()
    return state_of(graph).filled | set(filter(is_mask, graph.inputs))


def make_inputs(graph: ModelGraph, given: Given, shapes: Shapes | None, seed: int) -> Inputs:
    """Make a set of inputs at the first guess of the sizes. `Workload` finds a guess that works."""
    return InputRequest(graph, first_set(graph, given, shapes), shapes).make(seed)


def with_all_cuts(sets: Sequence[Inputs]) -> list[Inputs]:
    """Add to the first set's rows what was cut from the other sets, since results describe only the first."""
    first, rows, cuts = sets[0], [], {}
    for row in first.rows:
        said = first.cuts.get(row.name, ())
        cuts[row.name] = tuple(dict.fromkeys(cut for fed in sets for cut in fed.cuts.get(row.name, ())))
        new = [cut for cut in cuts[row.name] if cut not in said]
        if more := len(new[_MOST_CUTS:]):
            new[_MOST_CUTS:] = [f"The other files have {count(more, 'more cut')}"]
        source = ValueSource.CUT if new and row.is_given else row.values_from
        rows.append(replace(row, values=". ".join([row.values, *new]), values_from=source))
    return [replace(first, rows=tuple(rows), cuts=cuts), *sets[1:]]


def _describe_own(own: Feeds, name: str) -> tuple[str, ValueSource]:
    """Say what was done to make one of the user's values, and what was left out of it."""
    how, cuts = (own.how.get(name), own.cuts.get(name, ())) if isinstance(own, Own) else ("", ())
    text = ". ".join([f"yours: {how}" if how else "yours", *cuts])
    return text, ValueSource.CUT if cuts else ValueSource.PREPARED if how else ValueSource.GIVEN


def shapes_of(feeds: Feeds) -> dict[str, Shape]:
    return {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}


def _bytes(name: str, declared: ValueType, shape: Shape) -> int:
    if type_name(declared.element) == "unknown":
        raise OxinbError(f"The file declares no type that oxinb can make for input '{name}'. {Remedy.GIVE_INPUTS}")
    items = SEQUENCE_ITEMS if declared.kind == "sequence" else 1
    return items * math.prod(max(size, 1) for size in shape) * numpy_type(declared.element).itemsize
