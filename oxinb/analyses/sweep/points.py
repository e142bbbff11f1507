"""Turns what `sweep` was asked to vary into the input shapes of each point."""

import math
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from oxinb.errors import OxinbError
from oxinb.graph.values import Shape, ValueType
from oxinb.model.inputs.request import InputRequest
from oxinb.model.inputs.roles import BATCH, axis_role
from oxinb.model.inputs.sizes import Axis, Guess, Shapes, dynamic_axes
from oxinb.wording import listing, quoted

MOST_POINTS = 200

Axes = list[Axis]


@dataclass(frozen=True)
class Point:
    """`size` is the product of the varied dimensions, or the elements of the varied inputs if any is given whole."""

    values: dict[str, int | Shape]
    size: int
    shapes: Shapes  # of the varied inputs

    @property
    def label(self) -> str:
        def text(value: int | Shape) -> str:
            return str(value) if isinstance(value, int) else "x".join(map(str, value))

        return ", ".join(f"{name}={text(value)}" for name, value in self.values.items())


def plan(request: InputRequest, over: Mapping[str, Any], guess: Guess) -> list[Point]:
    """The distinct points, smallest first. `request` is what stays fixed."""
    inputs = request.graph.inputs
    dimensions = _dimensions(inputs)
    flexible = [name for name, each in inputs.items() if each.kind == "tensor" and each.shape is None]
    if not over:
        raise OxinbError(f"Say what to vary, as in sweep(model, batch=[1, 4, 16]). {_choices(dimensions, flexible)}")
    for name in over:
        if name not in dimensions and name not in flexible:
            raise OxinbError(f"The model has no '{name}' that can vary. {_choices(dimensions, flexible)}")
    columns = {name: _values(name, values) for name, values in over.items()}
    if len({len(values) for values in columns.values()}) > 1:
        lengths = listing(f"'{name}' has {len(values)}" for name, values in columns.items())
        raise OxinbError(f"Names vary together, so each needs as many values; {lengths}.")
    rows = dict.fromkeys(zip(*columns.values(), strict=True))
    points = [_point(request, dimensions, dict(zip(columns, row, strict=True)), guess) for row in rows]
    return sorted(points, key=lambda point: point.size)


def _point(request: InputRequest, dimensions: dict[str, Axes], values: dict[str, Any], guess: Guess) -> Point:
    sizes = {name: value for name, value in values.items() if name in dimensions and isinstance(value, int)}
    whole = {name: value for name, value in values.items() if name not in sizes}
    varied = {*whole, *(name for each in sizes for name, _ in dimensions[each])}
    if fixed := [name for name in request.own if name in varied]:
        raise OxinbError(f"The sweep changes the shape of {quoted(fixed)}, so inputs= cannot give one value for it.")
    axes = {at: size for dimension, size in sizes.items() for at in dimensions[dimension]}
    start = request.resized(whole, axes).sizes(guess).shapes  # so that a mask's length follows the others
    changed = {name: [axes.get((name, axis), size) for axis, size in enumerate(start[name])] for name in varied}
    size = sum(math.prod(changed[name]) for name in whole) if whole else math.prod(sizes.values())
    if size >= 2**63:
        raise OxinbError(f"The point {values} has too many elements to count.")
    return Point(values, size, changed)


def _dimensions(inputs: Mapping[str, ValueType]) -> dict[str, Axes]:
    """The axes that each name stands for. "batch" also stands for a batch axis with another name, or none."""
    dynamic = dynamic_axes(inputs)
    found: dict[str, Axes] = {}
    for place, dim in dynamic.items():
        if dim:
            found.setdefault(dim, []).append(place)
    batch = [(name, axis) for name, axis in dynamic if axis_role(inputs[name], axis, name) == BATCH]
    batch = batch or [place for place, dim in dynamic.items() if place[1] == 0 and (dim or "unk").startswith("unk")]
    if BATCH in found:
        batch = [*found[BATCH], *(place for place in batch if not dynamic[place])]
    if batch:
        found[BATCH] = [*batch, *(other for place in batch for other in found.get(dynamic[place] or "", ()))]
    return found


def _choices(dimensions: Collection[str], flexible: Collection[str]) -> str:
    if not flexible:
        return "All its input shapes are fixed: export it with dynamic dimensions."
    sizes = f"the size of {quoted(dimensions, most=20)}, or " if dimensions else ""
    return f"You can vary {sizes}the whole shape of {quoted(flexible, most=20)}."


def _values(name: str, values: Any) -> list[int | Shape]:
    wanted = f"'{name}' takes a list of sizes, such as [1, 4, 16], or of shapes, such as [(1, 32), (1, 64)]"
    try:
        if len(values) > MOST_POINTS:
            raise OxinbError(f"A sweep has at most {MOST_POINTS} points; '{name}' has {len(values):,}.")
        found: list[int | Shape] = [
            tuple(map(operator.index, each)) if hasattr(each, "__len__") else operator.index(each) for each in values
        ]
    except TypeError:
        raise OxinbError(f"{wanted}; not {values!r}.") from None
    smallest = [each if isinstance(each, int) else min(each, default=0) for each in found]
    if len(set(map(type, found))) != 1 or min(smallest) < 1:
        raise OxinbError(f"{wanted}, each number 1 or more; not {values!r}.")
    return found
