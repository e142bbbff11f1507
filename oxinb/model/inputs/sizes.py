"""Decides the shape of each input, from what the user asked for and what its dimensions mean."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from oxinb.errors import OxinbError
from oxinb.graph.values import Shape, ValueType
from oxinb.model.inputs.roles import BATCH, CHANNELS, LENGTH, PAST, SAMPLES, SIDE, axis_role, is_mask, says
from oxinb.model.io.limits import MOST_SIZE
from oxinb.wording import quoted

Shapes = Mapping[str, Sequence[int] | int]
Axis = tuple[str, int]  # an input, and one of its axes

USUAL_SIZES = {BATCH: 1, CHANNELS: 3, SIDE: 224, LENGTH: 32, SAMPLES: 16000, PAST: 0}
_FORMULA = re.compile(r"([\w.]+) ?(\+|-|\*|//?) ?([\w.]+)")
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}


@dataclass(frozen=True)
class Guess:
    """One way to fill in what the user left open: a role and a size for each dynamic axis, and a style of values."""

    roles: Mapping[Axis, str] = field(default_factory=dict)
    sizes: Mapping[Axis, int] = field(default_factory=dict)
    style: int = 0


@dataclass(frozen=True)
class Sizes:
    """The shape of each input, the inputs for which oxinb chose a dimension, and the role of each dynamic axis.

    `past` counts the positions in a decoder's cache, where the other sizes say so.
    """

    shapes: dict[str, Shape]
    chosen: frozenset[str]
    roles: Mapping[Axis, str] = field(default_factory=dict)
    past: int | None = None

    @property
    def cached(self) -> int:
        """How many positions come before the new ones."""
        return self.of(PAST) if self.past is None else self.past

    def of(self, *roles: str, among: str = "") -> int:
        """The size of the first axis with one of these roles, in the input `among` or any but a mask; else 0."""
        for (name, axis), role in self.roles.items():
            if role in roles and (name == among if among else not is_mask(name)):
                return self.shapes[name][axis]
        return 0


def dynamic_axes(inputs: Mapping[str, ValueType]) -> dict[Axis, str | None]:
    """Each with its name."""
    return {
        (name, axis): dim
        for name, declared in inputs.items()
        for axis, dim in enumerate(declared.dims or ())
        if not isinstance(dim, int)
    }


def dimension_labels(inputs: Mapping[str, ValueType]) -> dict[Axis, str]:
    """What users call each dynamic axis: its name, or "x[0]" where it has none."""
    return {(name, axis): dim or f"{name}[{axis}]" for (name, axis), dim in dynamic_axes(inputs).items()}


def asked_sizes(
    inputs: Mapping[str, ValueType], whole: Mapping[str, Shape], by_name: Mapping[str, int]
) -> dict[Axis, int]:
    """The dynamic axes that the user has set: by themselves, by name, or through another axis of that name."""
    named, dynamic = _named(inputs, whole, by_name), dynamic_axes(inputs)
    asked = {at: named[dim] for at, dim in dynamic.items() if dim and dim in named}
    return asked | {(name, axis): whole[name][axis] for name, axis in dynamic if name in whole}


def _named(inputs: Mapping[str, ValueType], whole: Mapping[str, Shape], by_name: Mapping[str, int]) -> dict[str, int]:
    named = dict(by_name)
    for name, shape in whole.items():
        for dim, size in zip(inputs[name].dims or (), shape, strict=False):
            if isinstance(dim, str):
                named.setdefault(dim, size)
    return named


def choose_sizes(
    inputs: Mapping[str, ValueType], whole: Mapping[str, Shape], by_name: Mapping[str, int], guess: Guess
) -> Sizes:
    """From what `parse_shapes` gives. Where the guess is silent, names and ranks decide."""
    named, asked, dynamic = _named(inputs, whole, by_name), asked_sizes(inputs, whole, by_name), dynamic_axes(inputs)
    roles = {at: guess.roles.get(at) or axis_role(inputs[at[0]], at[1], at[0]) for at in dynamic}
    followed = {roles[at]: size for at, size in asked.items() if roles[at] in (BATCH, LENGTH, PAST)}
    found = dict(asked)
    # Masks and formulas come last, because they follow from the others.
    for at in sorted(dynamic.keys() - asked.keys(), key=lambda at: (is_mask(at[0]), _is_formula(dynamic[at]), at)):
        dim = dynamic[at]
        size = guess.sizes.get(at, USUAL_SIZES[roles[at]])
        if dim and dim in named:
            size = named[dim]
        elif (total := _past_and_present(at, inputs, roles, found)) is not None:
            size = total
        elif dim and _is_formula(dim):
            size = _worked_out(dim, named) or size
        elif says(dim or "unk", "^unk") and (roles[at] != LENGTH or _is_text(inputs[at[0]])):
            size = followed.get(roles[at], size)
        found[at] = named.setdefault(dim, size) if dim else size
    known = {
        name: whole.get(name)
        or tuple(dim if isinstance(dim, int) else found[name, axis] for axis, dim in enumerate(each.dims or ()))
        for name, each in inputs.items()
        if name in whole or each.dims is not None
    }
    return Sizes(known, frozenset(name for name, _ in dynamic.keys() - asked.keys()), roles)


def _is_text(declared: ValueType) -> bool:
    """Ids and their masks are of one length; two arrays of floats need not be."""
    return declared.name.startswith(("int", "bool"))


def _is_formula(dim: str | None) -> bool:
    return bool(_FORMULA.fullmatch(dim or ""))


def _worked_out(formula: str, named: Mapping[str, int]) -> int | None:
    """The size that a name such as "length / 2" stands for."""
    left, sign, right = _FORMULA.findall(formula)[0]
    first, second = (int(term) if term.isdecimal() else named.get(term) for term in (left, right))
    if first is None or second is None or (second == 0 and "/" in sign):
        return None
    return max(0, int(_ARITHMETIC[sign[0]](first, second)))


def _past_and_present(
    at: Axis, inputs: Mapping[str, ValueType], roles: Mapping[Axis, str], found: Mapping[Axis, int]
) -> int | None:
    """A decoder's mask covers the cache and the new tokens, whatever its last axis is called."""
    name, axis = at
    if not is_mask(name) or says(name, "encoder") or axis != len(inputs[name].dims or ()) - 1:
        return None
    others = [each for each in roles if each in found and not is_mask(each[0]) and not says(each[0], "encoder")]
    past = next((found[each] for each in others if roles[each] == PAST), None)
    present = next((found[each] for each in others if roles[each] == LENGTH), 1)
    return None if past is None else past + present


def check_shape(name: str, declared: ValueType, shape: Shape) -> None:
    dims = declared.dims
    if dims is not None and (
        len(dims) != len(shape) or any(isinstance(d, int) and d != s for d, s in zip(dims, shape, strict=True))
    ):
        raise OxinbError(f"Input '{name}' has shape {declared.shape_text}, which {shape} does not fit.")


def parse_shapes(inputs: Mapping[str, ValueType], shapes: Shapes) -> tuple[dict[str, Shape], dict[str, int]]:
    """Whole shapes by input name, and sizes by dimension name."""
    if not isinstance(shapes, Mapping):
        raise OxinbError("shapes is a dict, such as {'x': (1, 3, 224, 224)} or {'batch': 4}.")
    dimension_names = sorted({dim for each in inputs.values() for dim in each.dims or () if isinstance(dim, str)})
    whole, named = {}, {}
    for name, value in shapes.items():
        is_shape = hasattr(value, "__len__")
        if name in dimension_names and not is_shape:
            named[name] = _size(name, value)
        elif name in inputs and is_shape:
            whole[name] = tuple(_size(name, each) for each in value)  # type: ignore[union-attr]
            check_shape(name, inputs[name], whole[name])
        elif name in inputs and len(inputs[name].dims or ()) == 1:
            whole[name] = (_size(name, value),)
            check_shape(name, inputs[name], whole[name])
        else:
            raise OxinbError(
                f"Cannot set '{name}' to {value!r}. shapes takes a whole shape for an input "
                f"({quoted(inputs)}) or one size for a named dimension ({quoted(dimension_names)})."
            )
    return whole, named


def _size(name: str, value: object) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < 0:
        raise OxinbError(f"The sizes for '{name}' must be whole numbers, 0 or more; {value!r} is not.")
    if operator.index(value) > MOST_SIZE:
        raise OxinbError(f"A size for '{name}' is too large; the limit is {MOST_SIZE:,}.")
    return operator.index(value)
