"""Makes some nodes compute in another type, with casts only where they meet the rest.

The runtime's own float16 converter cannot do this: it rounds the tensors between two nodes that it is told to leave,
and the constants that they read.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from oxinb.advice.fix import CannotFix, Case
from oxinb.backends.directml.queries import HOST_OUTPUT_OPERATORS, host_inputs
from oxinb.backends.kernels import directml_kernels
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.inference import Site
from oxinb.graph.values import Array, ValueType, numpy_type, type_name
from oxinb.wording import size

_LARGEST_FILE = 2**31 - 1
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


@dataclass(frozen=True)
class Retyped(Site):
    """A node as it would be after `swaps` of one element type for another. Rules can be asked about it."""

    swaps: Mapping[int, int]

    @cached_property
    def slots(self) -> tuple[dict[int, int], dict[int, int]]:
        """The new type of each input, and of each output, that changes; by position."""
        inputs, outputs, accepted = _signature(self)
        on_host = host_inputs(self)
        # What only describes the work, such as Slice's ends or Resize's region, stays as it is.
        working = {*outputs, *(each for at, each in enumerate(inputs) if at not in on_host)}

        def changing(names: list[str], constraints: list[str]) -> Iterator[tuple[int, int]]:
            for at, name in enumerate(names if constraints else []):
                constraint, old = constraints[min(at, len(constraints) - 1)], Site.type_of(self, name)
                new = self.swaps.get(old.element) if old.kind == "tensor" else None
                if new and constraint in working and type_name(new) in accepted.get(constraint, ()):
                    yield at, new

        return dict(changing(list(self.node.input), inputs)), dict(changing(list(self.node.output), outputs))

    @cached_property
    def changed(self) -> dict[str, int]:
        sides = zip((self.node.input, self.node.output), self.slots, strict=True)
        return {names[at]: new for names, slots in sides for at, new in slots.items()}

    def type_of(self, name: str) -> ValueType:
        old = super().type_of(name)
        return replace(old, element=self.changed.get(name, old.element))

    def input(self, index: int) -> ValueType:
        old = super().input(index)
        return replace(old, element=self.slots[0].get(index, old.element))


def _signature(site: Site) -> tuple[list[str], list[str], Mapping[str, list[str]]]:
    """The constraint of each input and output, and the types that each constraint accepts."""
    if any(walk.bodies(site.node)) or site.node.op_type == "Constant":
        return [], [], {}
    with suppress(onnx.defs.SchemaError):
        schema = onnx.defs.get_schema(site.node.op_type, site.opset, site.node.domain)
        names = {f"tensor({name.lower()})": type_name(number) for name, number in TensorProto.DataType.items()}
        accepted = {
            each.type_param_str: [names.get(text, text) for text in each.allowed_type_strs]
            for each in schema.type_constraints
        }
        return [each.type_str for each in schema.inputs], [each.type_str for each in schema.outputs], accepted
    operator = directml_kernels().find(site)
    kernels = operator.kernels_at(site.opset) if operator else []
    return (kernels[0].inputs, kernels[0].outputs, kernels[0].types) if kernels else ([], [], {})


def stored_values(proto: ModelProto) -> dict[str, TensorProto]:
    """Initializers and the values of Constant nodes."""
    found = {each.name: each for _, graph in walk.graphs(proto.graph) for each in graph.initializer}
    constants = ((node, walk.constant_value(node)) for _, node in walk.nodes(proto.graph))
    return found | {node.output[0]: value for node, value in constants if value is not None}


def read(copy: ModelGraph, tensor: TensorProto) -> Array:
    own = TensorProto()
    own.CopyFrom(tensor)  # reading external data changes the tensor
    return numpy_helper.to_array(own, str(copy.weights_folder or ""))


def retyped(case: Case, sites: Mapping[str, Retyped]) -> ModelProto:
    """An edited copy. A value that keeps its name keeps its type, so the inputs and outputs do."""
    return _Edit(case, sites).proto


class _Edit:
    def __init__(self, case: Case, sites: Mapping[str, Retyped]) -> None:
        self._copy, self.proto = case.model._copy, case.model._copy.edit()
        self._stored = stored_values(self._copy.proto)
        graphs = [graph for _, graph in walk.graphs(self.proto.graph)]
        self._taken = {name for graph in graphs for name in walk.defined(graph)}
        self._forms: dict[str, dict[int, str]] = defaultdict(dict)  # a value's name in each other type
        self._made: dict[str, tuple[str, int]] = {}  # what its producer now gives, and the type that it had
        self._bytes = 0
        for _, node in walk.nodes(self.proto.graph):
            if node.name in sites:
                self._retype(node, sites[node.name])
            if node.op_type in HOST_OUTPUT_OPERATORS and node.input[0] in self._made:
                node.input[0] = self._made[node.input[0]][0]
        self._needed = {name for _, node in walk.nodes(self.proto.graph) for name in node.input}
        self._needed |= {each.name for graph in graphs for each in graph.output}
        if self.proto.ir_version < 4:  # where every weight had to be an input too
            self.proto.ir_version = 4
            for graph in graphs:
                _drop(graph.input, set(walk.weight_names(graph)))
        for graph in reversed(graphs):
            self._connect(graph)

    def _form(self, name: str, element: int) -> str:
        if element not in self._forms[name]:
            fresh = f"{name}/{type_name(element)}"
            while fresh in self._taken:
                fresh += "_"
            self._taken.add(fresh)
            self._forms[name][element] = fresh
        return self._forms[name][element]

    def _retype(self, node: NodeProto, site: Retyped) -> None:
        inputs, outputs = site.slots
        for at, new in inputs.items():
            node.input[at] = self._form(node.input[at], new)
        for at, new in outputs.items():
            name = node.output[at]
            node.output[at] = self._form(name, new)
            old = site.known.declared[name].element
            self._made[name] = node.output[at], old
            if new in _FLOATS and old not in _FLOATS:
                del self._forms[name][new]  # readers must get whole numbers, so they go through the cast back
        if 0 not in outputs:
            return
        if node.op_type == "ConstantOfShape":
            value = read(self._copy, node.attribute[0].t) if node.attribute else np.zeros(1, np.float32)
            del node.attribute[:]
            value = _converted(value, outputs[0], site.node.output[0])
            node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(value)))
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i:
                attribute.i = outputs[0]

    def _connect(self, graph: GraphProto) -> None:
        """Make each form of a value straight after the value itself."""
        originals = {made: name for name, (made, _) in self._made.items()}
        unused = {name for name in walk.defined(graph) if name in self._stored and name in self._forms} - self._needed
        nodes = [cast for name in dict.fromkeys(walk.given(graph)) for cast in self._casts(graph, name, "")]
        for node in graph.node:
            if unused.isdisjoint(node.output):
                nodes.append(node)
            for name in node.output:
                nodes += self._casts(graph, originals.get(name, name), node.name)
        walk.replace_nodes(graph, nodes)
        _drop(graph.initializer, unused)
        _drop(graph.input, unused)
        _drop(graph.value_info, unused | (self._made.keys() - self._needed))

    def _casts(self, graph: GraphProto, name: str, producer: str) -> Iterator[NodeProto]:
        made, old = self._made.get(name, (name, 0))
        wanted = {element: form for element, form in self._forms.get(name, {}).items() if form != made}
        if old and (wanted or name in self._needed):
            yield helper.make_node("Cast", [made], [name], f"{producer}/{name}/Cast", to=old)
        for element, form in wanted.items():
            if name not in self._stored:
                yield helper.make_node("Cast", [name], [form], f"{producer or 'input'}/{form}/Cast", to=element)
                continue
            value = _converted(read(self._copy, self._stored[name]), element, name)
            self._bytes += value.nbytes
            if self._bytes > _LARGEST_FILE:
                raise CannotFix(f"The converted weights pass {size(_LARGEST_FILE)}, the most that oxinb can rewrite.")
            graph.initializer.append(numpy_helper.from_array(value, form))


def _drop(entries: Any, names: set[str]) -> None:
    for at in reversed(range(len(entries))):
        if entries[at].name in names:
            del entries[at]


@np.errstate(all="ignore")
def _converted(value: Array, element: int, name: str) -> Array:
    new = value.astype(numpy_type(element))
    lost = np.isinf(new) & np.isfinite(value) if value.dtype.kind == "f" else new.astype(value.dtype) != value
    if lost.any():
        raise CannotFix(f"The constant '{name}' holds {value[lost].flat[0]}, which does not fit {type_name(element)}.")
    return new
