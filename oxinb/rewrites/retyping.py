"""Makes nodes compute in another type: a group of them, with casts only where it meets the rest, or a single one.

The runtime's own float16 converter cannot do the first: it rounds the tensors between two nodes that it is told to
leave, and the constants that they read.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import SHAPE_OPERATORS
from oxinb.graph.serialising import MOST_FILE_BYTES
from oxinb.graph.values import Array, numpy_type, type_name
from oxinb.rewrites.patch import Patch, set_inputs
from oxinb.rewrites.rule import CannotFix
from oxinb.wording import size

TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
INT8_SHIFT = 128  # added to quantised int8 values and to their zero point, it gives the same numbers in uint8
_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)

Slots = tuple[dict[int, int], dict[int, int]]  # the new type of each input, and each output, that changes; by position
Swap = tuple[int, int]  # an old element type, and the new one


def keep_between_casts(patch: Patch, inputs: Mapping[int, Swap], outputs: Mapping[int, Swap]) -> NodeProto:
    """Add the patch's node with the inputs at these positions cast to a new type, and the outputs cast back."""
    new_inputs = {at: _add_cast(patch, patch.site.node.input[at], *swap) for at, swap in inputs.items()}
    set_inputs(node := patch.keep(), new_inputs)
    for at, (old, new) in outputs.items():
        name, node.output[at] = node.output[at], patch.fresh(type_name(new))
        _add_cast(patch, node.output[at], new, old, to=name)
        _state_output_type(node, new)
    return node


def _add_cast(patch: Patch, name: str, old: int, new: int, to: str = "") -> str:
    if {old, new} == {TensorProto.INT8, TensorProto.UINT8}:
        shift = patch.constant(INT8_SHIFT if old == TensorProto.INT8 else -INT8_SHIFT, "int32")
        name = patch.add("Add", patch.add("Cast", name, to_=TensorProto.INT32), shift)
    return patch.add("Cast", name, to=to, to_=new)


def _state_output_type(node: NodeProto, element: int) -> None:
    for attribute in node.attribute:
        if attribute.name in TYPE_ATTRIBUTES and attribute.i:
            attribute.i = element


def retyped(graph: ModelGraph, slots: Mapping[str, Slots]) -> ModelProto:
    """Return a copy in which the `slots`, by node id, have their new types. Stored weights are converted.

    A value that keeps its name keeps its type, as the model's inputs and outputs do.
    """
    return _Retyper(graph, slots).proto


class _Retyper:
    def __init__(self, file: ModelGraph, slots: Mapping[str, Slots]) -> None:
        self._file, self.proto = file, file.edit()
        self._stored = {name: tensor for name, tensor in file.stored.items() if name not in file.defaults}
        graphs = [graph for _, graph in walk.graphs(self.proto.graph)]
        self._taken = walk.defined_anywhere(self.proto.graph)
        self._typed_names: dict[str, dict[int, str]] = defaultdict(dict)  # a value's name in each other type
        self._retyped_outputs: dict[str, tuple[str, int]] = {}  # by old name: the new name, and the old type
        self._bytes = 0
        for _, node in walk.nodes(self.proto.graph):
            if node.name in slots:
                self._retype(node, *slots[node.name])
            if node.op_type in SHAPE_OPERATORS and node.input[0] in self._retyped_outputs:
                node.input[0] = self._retyped_outputs[node.input[0]][0]
        self._needed = {name for _, node in walk.nodes(self.proto.graph) for name in node.input}
        self._needed |= {output.name for graph in graphs for output in graph.output}
        walk.allow_unlisted_weights(self.proto)
        for graph in reversed(graphs):
            self._insert_casts(graph)

    def _name_in_type(self, name: str, element: int) -> str:
        if element not in self._typed_names[name]:
            self._typed_names[name][element] = walk.fresh_name(f"{name}/{type_name(element)}", self._taken)
        return self._typed_names[name][element]

    def _retype(self, node: NodeProto, inputs: dict[int, int], outputs: dict[int, int]) -> None:
        for at, new in inputs.items():
            node.input[at] = self._name_in_type(node.input[at], new)
        for at, new in outputs.items():
            name = node.output[at]
            node.output[at] = self._name_in_type(name, new)
            old = self._file.declared[name].element
            self._retyped_outputs[name] = node.output[at], old
            if new in _FLOATS and old not in _FLOATS:
                del self._typed_names[name][new]  # readers must get whole numbers, so they go through the cast back
        if 0 not in outputs:
            return
        if node.op_type == "ConstantOfShape":
            value = self._file.read(node.attribute[0].t) if node.attribute else np.zeros(1, np.float32)
            del node.attribute[:]
            value = _converted(value, outputs[0], self._file.by_id[node.name].output[0])
            node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(value)))
        _state_output_type(node, outputs[0])

    def _insert_casts(self, graph: GraphProto) -> None:
        """Put each value's casts straight after its producer, and drop the weights that nothing reads."""
        originals = {made: name for name, (made, _) in self._retyped_outputs.items()}
        unused = {
            name for name in walk.defined(graph) if name in self._stored and name in self._typed_names
        } - self._needed
        nodes = [cast for name in dict.fromkeys(walk.given(graph)) for cast in self._casts(graph, name, "")]
        for node in graph.node:
            if unused.isdisjoint(node.output):
                nodes.append(node)
            for name in node.output:
                nodes += self._casts(graph, originals.get(name, name), node.name)
        walk.replace_nodes(graph, nodes)
        walk.remove_named(graph.initializer, unused)
        walk.remove_named(graph.input, unused)
        walk.remove_named(graph.value_info, unused | (self._retyped_outputs.keys() - self._needed))

    def _casts(self, graph: GraphProto, name: str, producer: str) -> Iterator[NodeProto]:
        """Yield the casts of a value to each type that is wanted. A stored one gets converted copies instead."""
        made, old = self._retyped_outputs.get(name, (name, 0))
        wanted = {element: form for element, form in self._typed_names.get(name, {}).items() if form != made}
        if old and (wanted or name in self._needed):
            yield helper.make_node("Cast", [made], [name], f"{producer}/{name}/Cast", to=old)
        for element, form in wanted.items():
            if name not in self._stored:
                yield helper.make_node("Cast", [name], [form], f"{producer or 'input'}/{form}/Cast", to=element)
                continue
            value = _converted(self._file.read(self._stored[name]), element, name)
            self._bytes += value.nbytes
            if self._bytes > MOST_FILE_BYTES:
                raise CannotFix(f"The converted weights pass {size(MOST_FILE_BYTES)}, the most that oxinb can rewrite.")
            graph.initializer.append(numpy_helper.from_array(value, form))


@np.errstate(all="ignore")
def _converted(value: Array, element: int, name: str) -> Array:
    """Convert a constant, or raise CannotFix if an element does not fit the type."""
    new = value.astype(numpy_type(element))
    lost = np.isinf(new) & np.isfinite(value) if value.dtype.kind == "f" else new.astype(value.dtype) != value
    if lost.any():
        raise CannotFix(f"The constant '{name}' holds {value[lost].flat[0]}, which does not fit {type_name(element)}.")
    return new
