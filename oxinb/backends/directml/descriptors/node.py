"""A node as a saved placement holds it, and its tensors as DirectML describes them."""

import json
from dataclasses import dataclass
from typing import Any

from oxinb.graph.values import Dimension

Sizes = list[int | None]  # None for a size that is not known before the run
Fields = dict[str, Any]
LEAST_RANK = 4  # the provider pads every tensor to this with sizes of 1


@dataclass(frozen=True)
class Value:
    type: str = "unknown"
    dims: tuple[Dimension, ...] | None = None
    constant: bool = False

    @property
    def sizes(self) -> Sizes | None:
        return None if self.dims is None else [dim if isinstance(dim, int) else None for dim in self.dims]

    def tensor(self, sizes: Sizes | None, strides: Sizes | None = None) -> Fields:
        """The fields of a DML_BUFFER_TENSOR_DESC that depend on the node. No strides means packed."""
        return {
            "DataType": f"DML_TENSOR_DATA_TYPE_{'UINT8' if self.type == 'bool' else self.type.upper()}",
            "DimensionCount": None if sizes is None else len(sizes),
            "Sizes": sizes,
            "Strides": strides,
        }

    def padded(self, at: int = 0) -> Fields:
        """Describe the tensor at DirectML's least rank, with axes of size 1 inserted at `at`."""
        sizes = self.sizes
        return self.tensor(None if sizes is None else [*sizes[:at], *[1] * (LEAST_RANK - len(sizes)), *sizes[at:]])

    def along_channels(self, rank: int) -> Fields:
        """Describe a vector as a tensor of that rank, in which it lies along the channel axis."""
        sizes: Sizes = [1, *(self.sizes or [None])]
        return self.tensor(sizes + [1] * (rank - len(sizes)))

    def broadcast(self, output: "Value") -> Fields:
        """Describe the tensor at the output's sizes, with a stride of 0 along each axis that repeats."""
        own, sizes = self.sizes, output.padded()["Sizes"]
        if own is None or sizes is None or self.dims == output.dims:
            return self.tensor(sizes)
        strides: Sizes = []
        elements: int | None = 1
        for size in [*reversed(own), *[1] * (len(sizes) - len(own))]:
            strides.insert(0, 0 if size == 1 else elements)
            elements = None if size is None or elements is None else elements * size
        return self.tensor(sizes, strides)


@dataclass(frozen=True)
class Node:
    """What decides a node's descriptor. It has no name, so that nodes alike are equal."""

    key: str
    opset: int
    attributes: tuple[tuple[str, str], ...]
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value | None, ...]

    def get(self, attribute: str, default: Any = None) -> Any:
        """An attribute's value. A placement holds numbers and lists as JSON, and strings as they are."""
        text = dict(self.attributes).get(attribute)
        try:
            return default if text is None else json.loads(text)
        except ValueError:
            return text

    def input(self, index: int = 0) -> Value:
        return self.optional_input(index) or Value()

    def optional_input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def output(self) -> Value:
        return self.outputs[0] or Value()
