"""The public Graph."""

from itertools import count as numbers

import numpy as np
from onnx import GraphProto, helper

from oxinb.builder.arguments import TypeLike, dimensions, element_type
from oxinb.builder.checks import require
from oxinb.builder.control import ControlFlow
from oxinb.builder.core import MOST_BYTES
from oxinb.builder.inference import in_model
from oxinb.builder.layers import Layers
from oxinb.builder.names import checked_name
from oxinb.builder.shaping import Sizes
from oxinb.builder.value import Operand, Value
from oxinb.graph import walk
from oxinb.graph.values import ValueType
from oxinb.model.model import Model, load_model
from oxinb.wording import count, size


class Graph(Layers, ControlFlow):
    """Builds a model, one operator at a time. A mistake raises at its own line and leaves the graph usable.

        g = oxinb.Graph()
        x = g.input("x", ("batch", 5))
        g.output(g.relu(x * 2 - 1), "y")
        model = g.build()

    Numbers and arrays serve wherever a value does. Each operator's `name` is that of its node.
    """

    def __init__(self, opset: int = 17, *, name: str = "graph") -> None:
        super().__init__(opset)
        self._name = checked_name(name)
        self._outputs: dict[str, Value] = {}

    def input(self, name: str, shape: Sizes, dtype: TypeLike = np.float32) -> Value:
        """What the model is fed. A size is a number, a name such as "batch", or None."""
        require(self._scope is self._main, "A body cannot add an input. Make it outside, and use it inside.")
        declared = ValueType("tensor", element_type(dtype), dimensions(shape))
        self._inputs.append(self._new_value("input", declared).named(name))
        return self._inputs[-1]

    def output(self, value: Operand, name: str | None = None) -> Value:
        """Make the model return `value`. Without a name it keeps its own, or is `output`, `output_1` and so on."""
        require(self._scope is self._main, "A body cannot add an output. Return the value from it.")
        value = self._value(value)
        require(value.shape is not None, "An output's rank must be known, and this one's is not. Reshape it first.")
        if name is None:
            name = self._names.given.get(value._key)
            if name is None or name in self._outputs or value in self._inputs:
                candidates = (f"output_{n}" if n else "output" for n in numbers(len(self._outputs)))
                name = next(each for each in candidates if each not in self._names.values)
        require(checked_name(name) not in self._outputs, f"There is already an output '{name}'. Choose another name.")
        self._names.reserve(name, value)
        self._outputs[name] = value
        return value

    def build(self) -> Model:
        """A model of all that the outputs need. The graph is not changed, so it can grow and be built again."""
        require(self._outputs, "The graph has no outputs. Call output(value) first.")
        nodes, read = walk.needed(self._main.nodes, (each._key for each in self._outputs.values()))
        weights = [each for each in self._constants if each.name in read]
        total = sum(each.ByteSize() for each in weights)
        require(total < MOST_BYTES, f"A graph holds up to 2 GB; these constants have {size(total)}.")
        graph = GraphProto(name=self._name, node=nodes, initializer=weights, input=[v._info() for v in self._inputs])
        made = {key for node in nodes for key in node.output}
        output_names = {}
        for name, value in self._outputs.items():
            graph.output.append(value._info())
            given = self._names.given.get(value._key)
            if given != name and (given or value._key not in made or value._key in output_names):
                graph.output[-1].name = self._names.new_key(name)
                graph.node.append(helper.make_node("Identity", [value._key], [graph.output[-1].name], f"{name}_copy"))
            output_names[graph.output[-1].name] = name
        keys = (key for _, each in walk.graphs(graph) for key in walk.defined(each))
        walk.rename_values(graph, self._names.final(keys, output_names))
        model = load_model(in_model(graph, self.opset))
        model.name = self._name
        return model

    def __repr__(self) -> str:
        parts = count(len(self._inputs), "input"), count(self._node_count, "node"), count(len(self._outputs), "output")
        return f"Graph '{self._name}' at opset {self.opset}: {', '.join(parts)}"
