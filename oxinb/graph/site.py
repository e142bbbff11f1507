"""What rules and rewrites ask about one node."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import onnx
from onnx import NodeProto

from oxinb.graph import walk
from oxinb.graph.operators import operator_key, schema_at
from oxinb.graph.values import UNKNOWN, Dimension, Shape, ValueType

if TYPE_CHECKING:
    from oxinb.graph.graph import ModelGraph


@dataclass(frozen=True)
class Site:
    """A node in its graph, with the types, shapes and constants of its inputs and outputs."""

    node: NodeProto
    graph: "ModelGraph"

    @property
    def opset(self) -> int:
        return self.graph.opsets.get(self.node.domain, 1)

    @property
    def key(self) -> str:
        return operator_key(self.node.domain, self.node.op_type)

    @property
    def schema(self) -> onnx.defs.OpSchema | None:
        return schema_at(self.node.op_type, self.opset, self.node.domain)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return walk.attributes(self.node)

    def get(self, attribute: str, default: Any = 0) -> Any:
        return self.attributes.get(attribute, default)

    def has_input(self, index: int) -> bool:
        return index < len(self.node.input) and bool(self.node.input[index])

    def has_output(self, index: int) -> bool:
        return index < len(self.node.output) and bool(self.node.output[index])

    def type_of(self, name: str) -> ValueType:
        """Return a value's type as the runtime sees it when it creates a session."""
        return self.graph.declared.get(name, UNKNOWN)

    def input(self, index: int) -> ValueType:
        """Return an input's type, with the sizes that will be fed."""
        return self.graph.sized.get(self.node.input[index], UNKNOWN) if self.has_input(index) else UNKNOWN

    def output(self, index: int = 0) -> ValueType:
        """Return an output's type, with the sizes that follow from those that will be fed."""
        return self.graph.sized.get(self.node.output[index], UNKNOWN) if self.has_output(index) else UNKNOWN

    def rank(self, index: int = 0) -> int:
        """Return an input's rank; 0 where it is not known."""
        return len(self.input(index).dims or ())

    def lasting_dims(self, index: int = 0) -> tuple[Dimension, ...] | None:
        """Return the dimensions that an input has on every call.

        A rank that follows from the fed shapes counts too, unless some input of the model has no declared rank.
        """
        declared, fed = self.type_of(self.node.input[index]).dims, self.input(index).dims
        if declared is None and fed is not None and all(value.dims is not None for value in self.graph.inputs.values()):
            return (None,) * len(fed)
        return declared

    def fixed_shape(self, name: str) -> Shape:
        """Return a value's shape on every call. Empty if unknown, or in a body, whose declarations may not hold."""
        return self.type_of(name).shape or () if self.node.name in self.graph.main_ids else ()

    def constant(self, index: int) -> list[Any]:
        """List the elements of a constant input; empty where it is computed."""
        return self.graph.elements(self.node.input[index]) if self.has_input(index) else []
