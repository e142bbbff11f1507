"""Makes some nodes compute in another type, with casts only where they meet the rest.

The runtime's own float16 converter cannot do this: it rounds the tensors between two nodes that it is told to leave,
and the constants that they read.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import MOST_FILE_BYTES, ModelGraph
from oxinb.graph.operators import SHAPE_OPERATORS
from oxinb.graph.values import Array, numpy_type, type_name
from oxinb.rewrites.rule import CannotFix
from oxinb.wording import size

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)

Slots = tuple[dict[int, int], dict[int, int]]  # the new type of each input, and each output, that changes; by position


def retyped(graph: ModelGraph, slots: Mapping[str, Slots]) -> ModelProto:
    """An edited copy; `slots` are by node id. A value that keeps its name keeps its type, as inputs and outputs do."""
    return _Edit(graph, slots).proto


class _Edit:
    def __init__(self, file: ModelGraph, slots: Mapping[str, Slots]) -> None:
        self._file, self.proto, self._stored = (
            file,
            file.edit(),
            {name: each for name, each in file.stored.items() if name not in file.defaults},
        )
        graphs = [graph for _, graph in walk.graphs(self.proto.graph)]
        self._taken = walk.defined_anywhere(self.proto.graph)
        self._forms: dict[str, dict[int, str]] = defaultdict(dict)  # a value's name in each other type
        self._made: dict[str, tuple[str, int]] = {}  # what its producer now gives, and the type that it had
        self._bytes = 0
        for _, node in walk.nodes(self.proto.graph):
            if node.name in slots:
                self._retype(node, *slots[node.name])
            if node.op_type in SHAPE_OPERATORS and node.input[0] in self._made:
                node.input[0] = self._made[node.input[0]][0]
        self._needed = {name for _, node in walk.nodes(self.proto.graph) for name in node.input}
        self._needed |= {each.name for graph in graphs for each in graph.output}
        walk.allow_unlisted_weights(self.proto)
        for graph in reversed(graphs):
            self._connect(graph)

    def _form(self, name: str, element: int) -> str:
        if element not in self._forms[name]:
            self._forms[name][element] = walk.fresh_name(f"{name}/{type_name(element)}", self._taken)
        return self._forms[name][element]

    def _retype(self, node: NodeProto, inputs: dict[int, int], outputs: dict[int, int]) -> None:
        for at, new in inputs.items():
            node.input[at] = self._form(node.input[at], new)
        for at, new in outputs.items():
            name = node.output[at]
            node.output[at] = self._form(name, new)
            old = self._file.declared[name].element
            self._made[name] = node.output[at], old
            if new in _FLOATS and old not in _FLOATS:
                del self._forms[name][new]  # readers must get whole numbers, so they go through the cast back
        if 0 not in outputs:
            return
        if node.op_type == "ConstantOfShape":
            value = self._file.read(node.attribute[0].t) if node.attribute else np.zeros(1, np.float32)
            del node.attribute[:]
            value = _converted(value, outputs[0], self._file.by_id[node.name].output[0])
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
        walk.remove_named(graph.initializer, unused)
        walk.remove_named(graph.input, unused)
        walk.remove_named(graph.value_info, unused | (self._made.keys() - self._needed))

    def _casts(self, graph: GraphProto, name: str, producer: str) -> Iterator[NodeProto]:
        made, old = self._made.get(name, (name, 0))
        wanted = {element: form for element, form in self._forms.get(name, {}).items() if form != made}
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
    new = value.astype(numpy_type(element))
    lost = np.isinf(new) & np.isfinite(value) if value.dtype.kind == "f" else new.astype(value.dtype) != value
    if lost.any():
        raise CannotFix(f"The constant '{name}' holds {value[lost].flat[0]}, which does not fit {type_name(element)}.")
    return new
