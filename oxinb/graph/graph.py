"""The one index of a model's graph, which placement, analyses and rewrites all ask."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto, helper, numpy_helper

from oxinb.graph import walk
from oxinb.graph.inference import declared_types, forget_shapes, sized_types
from oxinb.graph.operators import is_random
from oxinb.graph.serialising import pieces
from oxinb.graph.site import Site
from oxinb.graph.values import SMALL_ELEMENTS, UNKNOWN, Array, Dimension, Shape, ValueType


@dataclass(frozen=True)
class FileNode:
    """A row of `Model.nodes`."""

    id: str
    name: str
    op: str
    domain: str
    graph: str


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """A read-only model whose node names are ids. Each index is built when it is first asked for.

    Indexes cover subgraphs too. To make a change, take `edit()` and pass it to `derive`.
    """

    proto: ModelProto
    weights_folder: Path | None = None
    custom_ops: tuple[str, ...] = ()  # libraries, by their paths on the worker's machine
    file_names: Mapping[str, str] = field(default_factory=dict)  # by node id
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # that the inputs will be fed with
    origin: str = ""  # the path or hub address of the file, beside which a tokenizer may lie
    for_rewriting: bool = False  # a weight that a caller may override is then no constant

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the model's bytes, without its external weights."""
        digest = hashlib.sha256()
        for piece in pieces(self.proto):
            digest.update(piece)
        return digest.hexdigest()

    @cached_property
    def inputs(self) -> dict[str, ValueType]:
        """The inputs that must be fed. Weights that are also listed as inputs are left out."""
        weights = set(walk.weight_names(self.proto.graph))
        return {value.name: ValueType.of(value.type) for value in self.proto.graph.input if value.name not in weights}

    @cached_property
    def outputs(self) -> dict[str, ValueType]:
        return {value.name: ValueType.of(value.type) for value in self.proto.graph.output}

    @cached_property
    def opsets(self) -> dict[str, int]:
        return {opset.domain: opset.version for opset in self.proto.opset_import}

    @property
    def opset(self) -> int:
        return self.opsets.get("", 1)

    @property
    def is_static(self) -> bool:
        return all(declared.shape is not None for declared in self.inputs.values())

    @cached_property
    def scopes(self) -> dict[str, GraphProto]:
        """The main graph and each body, outermost first, by a path such as `main/n3:body`."""
        return dict(walk.graphs(self.proto.graph))

    @cached_property
    def main_nodes(self) -> list[NodeProto]:
        return list(self.proto.graph.node)

    @cached_property
    def main_ids(self) -> set[str]:
        return {node.name for node in self.main_nodes}

    @cached_property
    def nodes(self) -> list[NodeProto]:
        """All nodes in running order. A node comes just before those of its bodies."""
        return [node for _, node in walk.nodes(self.proto.graph)]

    @cached_property
    def by_id(self) -> dict[str, NodeProto]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def file_nodes(self) -> dict[str, FileNode]:
        """The nodes by id, with the names that users know them by."""
        return {
            n.name: FileNode(
                n.name, self.file_names.get(n.name) or f"{n.op_type} ({n.name})", n.op_type, n.domain, path
            )
            for path, n in walk.nodes(self.proto.graph)
        }

    def site(self, node: NodeProto) -> Site:
        return Site(node, self)

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        return walk.producers(self.proto.graph)

    def consumers(self, name: str) -> list[tuple[NodeProto, int]]:
        """List the nodes that have the value as an input, each with its position there."""
        return self._consumers.get(name, [])

    def is_output(self, name: str) -> bool:
        """Whether the value is an output of the main graph or of a body."""
        return name in self._all_outputs

    def is_read(self, name: str) -> bool:
        return self.is_output(name) or name in self._consumers

    def only_consumer(self, name: str) -> NodeProto | None:
        """Return the node that reads the value, if nothing else does and it is no output."""
        found = self.consumers(name)
        return found[0][0] if len(found) == 1 and not self.is_output(name) else None

    @cached_property
    def weights(self) -> dict[str, TensorProto]:
        """The dense initializers."""
        return {weight.name: weight for _, scope in walk.graphs(self.proto.graph) for weight in scope.initializer}

    @cached_property
    def sparse_weights(self) -> dict[str, SparseTensorProto]:
        return {
            weight.values.name: weight
            for _, scope in walk.graphs(self.proto.graph)
            for weight in scope.sparse_initializer
        }

    @cached_property
    def stored(self) -> dict[str, TensorProto]:
        """The dense initializers, and the values of Constant nodes."""
        held = ((node, walk.constant_value(node)) for node in self.nodes)
        return self.weights | {node.output[0]: value for node, value in held if value is not None}

    @cached_property
    def defaults(self) -> set[str]:
        """The weights that a caller may override. Before IR version 4 every weight was listed as an input."""
        return {value.name for value in self.proto.graph.input if self.proto.ir_version >= 4} - self.inputs.keys()

    @cached_property
    def constants(self) -> set[str]:
        """The values that are the same on every run: the stored ones, and all that is computed from those alone."""
        return self.folded(lambda _: False)

    def folded(self, has_known_shape: Callable[[str], bool]) -> set[str]:
        """Return `constants`, and all that follows from the Shape or Size of a value that `has_known_shape`."""
        found = {*self.weights, *self.sparse_weights}
        for node in self.nodes:
            measures = node.op_type in ("Shape", "Size") and all(map(has_known_shape, node.input))
            if measures or (found.issuperset(walk.reads(node)) and not is_random(node)):
                found.update(node.output)
        return found

    @cached_property
    def weight_files(self) -> list[str]:
        """The external data files, relative to `weights_folder`."""
        return sorted({entry.value for _, entry in walk.external_tensors(self.proto)})

    def weights_stamp(self) -> list[tuple[int, int]]:
        """Return the size and time of each weights file, as hashing gigabytes would be slow. Raises OSError."""
        stats = (Path(self.weights_folder or "", name).stat() for name in self.weight_files)
        return [(stat.st_size, stat.st_mtime_ns) for stat in stats]

    def read(self, tensor: TensorProto) -> Array:
        """Read a stored tensor's values, from its external file if it has one."""
        own = TensorProto()
        own.CopyFrom(tensor)  # reading external data changes the tensor
        return numpy_helper.to_array(own, str(self.weights_folder or ""))

    def constant(self, name: str) -> Array | None:
        """Return a stored value, if it is small and in the model's own file."""
        tensor = None if self.for_rewriting and name in self.defaults else self.stored.get(name)
        if tensor is None or tensor.data_location == TensorProto.EXTERNAL or _is_large(tensor):
            return None
        return numpy_helper.to_array(tensor)

    def elements(self, name: str) -> list[Any]:
        """List the elements of a `constant`; empty for any other value."""
        return [] if (value := self.constant(name)) is None else list(value.ravel().tolist())

    @cached_property
    def declared(self) -> dict[str, ValueType]:
        """Types as the runtime sees them when it creates a session: a dynamic input makes what follows dynamic."""
        return declared_types(self.without_weights.proto)

    @cached_property
    def sized(self) -> dict[str, ValueType]:
        """Types with the inputs' `shapes` filled in and shape arithmetic worked out."""
        return sized_types(self.without_weights.pinned(self.shapes).proto, self.declared)

    def edit(self) -> ModelProto:
        """Return a copy of the proto that may be changed."""
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return proto

    def derive(self, proto: ModelProto) -> Self:
        """Make a graph of `proto`, with the same external weights and names. The caller must not change it again."""
        return replace(self, proto=proto)

    def with_shapes(self, shapes: Mapping[str, Shape]) -> Self:
        """Return the same graph, with `sized` worked out for inputs of these shapes."""
        other = replace(self, shapes=shapes)
        vars(other).update((name, index) for name, index in vars(self).items() if name not in ("shapes", "sized"))
        return other

    def pinned(self, shapes: Mapping[str, Sequence[Dimension]]) -> Self:
        """Return a copy whose inputs are declared with these shapes.

        The runtime's own overrides go by the names of dimensions, which files lack or repeat.
        """
        proto = self.edit()
        for value in proto.graph.input:
            if value.name in shapes and value.type.HasField("tensor_type"):
                value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name]))
        return self.derive(proto)

    def with_sizes(self, measured: Mapping[str, Shape]) -> Self:
        """Return the same graph, with these shapes from a run in `sized`."""
        other = self.with_shapes(self.shapes)
        vars(other)["sized"] = self.sized | {name: replace(self.sized[name], dims=measured[name]) for name in measured}
        return other

    def as_sized(self) -> Self:
        """Return the same graph, read as if it declared every size that follows from its `shapes`."""
        return self.with_types(self.sized)

    def with_types(self, types: dict[str, ValueType]) -> Self:
        """Return the same graph, read as if it declared these types and no others."""
        other = self.with_shapes(self.shapes)
        vars(other)["declared"] = vars(other)["sized"] = types
        return other

    def without_stale_shapes(self) -> Self:
        """Return a copy without the declared shapes that inference contradicts, for a rewrite to build on."""
        light = self.without_weights.edit()
        forget_shapes(*_declarations(light))
        inferred, proto = declared_types(light), self.edit()
        for value in _declarations(proto):
            claimed, found = ValueType.of(value.type).dims or (), inferred.get(value.name, UNKNOWN).dims
            pairs = zip(claimed, found or (), strict=False)
            contradicts = any(isinstance(size, int) and size != other for size, other in pairs)
            if claimed and found is not None and (len(found) != len(claimed) or contradicts):
                forget_shapes(value)
        return self.derive(proto)

    def as_loaded(self) -> Self:
        """Return a copy with its Constant nodes as initializers, as every runtime loads it."""
        proto = self.edit()
        walk.constants_to_initializers(proto.graph)
        return self.derive(proto)

    @cached_property
    def without_weights(self) -> Self:
        """A copy in which large tensors keep only their type and shape."""
        proto = self.edit()
        for tensor in filter(_is_large, walk.stored_tensors(proto)):
            tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="left-out")
        return self.derive(ModelProto.FromString(proto.SerializeToString()))  # frees the memory that the weights had

    @cached_property
    def _consumers(self) -> dict[str, list[tuple[NodeProto, int]]]:
        found: dict[str, list[tuple[NodeProto, int]]] = {}
        for node in self.nodes:
            for position, name in enumerate(node.input):
                if name:
                    found.setdefault(name, []).append((node, position))
        return found

    @cached_property
    def _all_outputs(self) -> set[str]:
        return {value.name for _, scope in walk.graphs(self.proto.graph) for value in scope.output}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the indexes, each of which would copy the nodes or weights again."""
        return {declared.name: getattr(self, declared.name) for declared in fields(self)}


def _declarations(model: ModelProto) -> list[ValueInfoProto]:
    return [value for _, scope in walk.graphs(model.graph) for value in (*scope.value_info, *scope.output)]


def _is_large(tensor: TensorProto) -> bool:
    return (ValueType.of_stored(tensor).elements or 0) > SMALL_ELEMENTS
