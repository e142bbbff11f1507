"""The form of a model that the runtime is given."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from onnx import ModelProto, helper

from oxinb.graph import walk
from oxinb.graph.values import Shape, ValueType
from oxinb.model.io.parsing import serialised
from oxinb.model.io.weights import locations


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """A model whose node names are ids. Treat `proto` as read-only: `edit` gives one to change."""

    proto: ModelProto
    weights_folder: Path | None = None
    custom_ops: tuple[str, ...] = ()  # libraries, by their paths on the worker's machine

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(serialised(self.proto)).hexdigest()

    @cached_property
    def inputs(self) -> dict[str, ValueType]:
        """What must be fed. Weights that are also listed as inputs are left out."""
        graph = self.proto.graph
        weights = set(walk.weight_names(graph))
        return {each.name: ValueType.of(each.type) for each in graph.input if each.name not in weights}

    @cached_property
    def outputs(self) -> dict[str, ValueType]:
        return {each.name: ValueType.of(each.type) for each in self.proto.graph.output}

    @cached_property
    def opsets(self) -> dict[str, int]:
        return {each.domain: each.version for each in self.proto.opset_import}

    @cached_property
    def weight_files(self) -> list[str]:
        """The external data files, relative to `weights_folder`."""
        return sorted({entry.value for _, entry in locations(self.proto)})

    def edit(self) -> ModelProto:
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return proto

    def derive(self, proto: ModelProto) -> "ModelGraph":
        """A copy with another graph and the same external weights."""
        return ModelGraph(proto, self.weights_folder, self.custom_ops)

    def pinned(self, shapes: Mapping[str, Shape]) -> "ModelGraph":
        """A copy whose inputs are declared with these shapes.

        The runtime's own overrides go by dimension name, which many files lack or repeat.
        """
        proto = self.edit()
        for each in proto.graph.input:
            if each.name in shapes and each.type.HasField("tensor_type"):
                element = each.type.tensor_type.elem_type
                each.type.CopyFrom(helper.make_tensor_type_proto(element, shapes[each.name]))
        return self.derive(proto)
