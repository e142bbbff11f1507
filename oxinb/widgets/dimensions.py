"""A box for each dynamic dimension of a model's inputs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ipywidgets as widgets

from oxinb.graph.values import Shape, ValueType
from oxinb.model.inputs.sizes import Axis, Shapes, dimension_labels
from oxinb.rows import grouped
from oxinb.widgets.settings import FITTED
from oxinb.wording import shorten

_LARGEST = 2**31 - 1


class Dimensions:
    """`shapes` holds only what the user has asked for, so that oxinb stays free to choose the rest."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.shapes: dict[str, Any] = {}
        self.box = widgets.HBox(layout={"flex_flow": "row wrap"})
        self._changed = changed
        self._inputs: Mapping[str, ValueType] = {}
        self._sizes: Mapping[str, Shape] = {}
        self._boxes: dict[Axis, widgets.BoundedIntText] = {}
        self._filling = False

    def reset(self, inputs: Mapping[str, ValueType], shapes: Shapes) -> None:
        self.shapes, self._inputs, self._boxes = dict(shapes), inputs, {}
        labels = dimension_labels(inputs)
        for label, ((name, axis), *_) in grouped(labels, labels.__getitem__).items():
            about = {"description": shorten(label, 22), "tooltip": f"Axis {axis} of {name}"}
            box = self._boxes[name, axis] = widgets.BoundedIntText(max=_LARGEST, **about, **FITTED)
            box.observe(partial(self._typed, name, axis), "value")
        self.box.children = list(self._boxes.values())

    def fill(self, sizes: Mapping[str, Shape]) -> None:
        """Show the sizes in use."""
        self._sizes, self._filling = sizes, True
        for (name, axis), box in self._boxes.items():
            box.value = sizes[name][axis]
        self._filling = False

    def _typed(self, name: str, axis: int, change: Any) -> None:
        if self._filling:
            return
        dim = (self._inputs[name].dims or ())[axis]
        if isinstance(dim, str):
            self.shapes[dim] = change.new
        else:
            self.shapes.setdefault(name, self._sizes[name])
        # A whole shape overrides a named dimension, so each must take the new size too.
        for other in self.shapes.keys() & self._inputs.keys():
            dims = enumerate(self._inputs[other].dims or ())
            axes = [index for index, each in dims if (each == dim if dim else (other, index) == (name, axis))]
            if axes and hasattr(self.shapes[other], "__len__"):
                self.shapes[other] = tuple(change.new if i in axes else s for i, s in enumerate(self.shapes[other]))
        self._changed()
