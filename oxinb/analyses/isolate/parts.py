"""Makes any subset of a model's nodes into a model that runs, fed with the values that the CPU gives."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from oxinb.analyses.isolate.faults import Examiner, Fault, FedModel, Symptom
from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.cutting import cut, fed_values
from oxinb.graph.values import UNKNOWN, ValueType
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import make_inputs, shapes_of
from oxinb.runtime.failures import Stage


class Parts:
    """Cuts models out of a faulty one. Nodes go by their position in `nodes`, and Constant nodes count as weights."""

    def __init__(self, whole: FedModel, fault: Fault, examiner: Examiner, seed: int) -> None:
        self._graph = graph = whole.graph.as_loaded().with_shapes(shapes_of(whole.feeds))
        self._fault, self._examiner, self._seed = fault, examiner, seed
        self.nodes = graph.main_nodes
        self._reads = [walk.reads(node) for node in self.nodes]
        self._producer = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self._values: Feeds = dict(whole.feeds)
        self._unobtainable: set[str] = set()
        # With fixed inputs the runtime works out more sizes than ONNX does, unless it has to wait for the run.
        self._fixed = fault.kind != Symptom.RUN and graph.is_static
        # What the runtime works out when it creates the session.
        self._constants = graph.folded(lambda name: self._fixed or self._declared(name).shape is not None)

    def neighbours(self) -> list[set[int]]:
        """List, for each node, the nodes that it reads from or that read from it."""
        found: list[set[int]] = [set() for _ in self.nodes]
        for index, names in enumerate(self._reads):
            for producer in (self._producer[name] for name in names if name in self._producer):
                found[index].add(producer)
                found[producer].add(index)
        return found

    def model_of(self, chosen: Collection[int]) -> FedModel | None:
        """Make a model of the chosen nodes, with its inputs. None where there is nothing to feed them with."""
        nodes, inside = [self.nodes[index] for index in sorted(chosen)], set(chosen)
        wanted = {name for index, names in enumerate(self._reads) if index not in inside for name in names}
        wanted.update(self._graph.outputs)
        # Any further output would stop fusion, and could hide the fault.
        made = [name for node in nodes for name in node.output if name]
        outputs = [name for name in made if name in wanted] or made[-1:]
        self._compute_on_cpu(fed_values(self._graph, nodes))
        return self._cut(nodes, outputs, self._values)

    def matters(self, chosen: Collection[int], fault: Fault) -> bool:
        """Whether a part's wrong values, carried on by the CPU, corrupt an output that was wrong in the whole."""
        wrong = self._fault.wrong.keys()
        if self._fault.kind != Symptom.VALUES or wrong & fault.wrong.keys():
            return True
        inside, touched, rest = set(chosen), set(fault.wrong), []
        for index, node in enumerate(self.nodes):
            if index not in inside and touched.intersection(self._reads[index]):
                touched.update(node.output)
                rest.append(node)
        if not (outputs := [name for name in wrong if name in touched]):
            return False
        self._compute_on_cpu(name for name in fed_values(self._graph, rest) if name not in fault.actual)
        fed = self._cut(rest, outputs, self._values | fault.actual)
        actual = self._examiner.on_cpu(fed) if fed else None
        return actual is None or bool(self._examiner.judge.wrong(self._fault.expected, actual))

    def bodies(self, index: int) -> Iterator[FedModel]:
        """Yield the branch that an If takes, or the first turn of a Loop, as a model."""
        holder, values = self.nodes[index], dict(self._values)
        if holder.op_type not in ("If", "Loop"):
            return
        given = [values.get(name, self._graph.constant(name)) for name in holder.input]
        for attribute, body in walk.bodies(holder):
            if holder.op_type == "Loop":
                first_turn = [np.array(0, np.int64), np.array(True), *given[2:]]
                values.update((a.name, b) for a, b in zip(body.input, first_turn, strict=False) if b is not None)
            elif self._fault.stage != Stage.CREATION and np.any(given[0]) != (attribute == "then_branch"):
                continue
            made = {name for node in body.node for name in node.output}
            outputs = [value.name for value in body.output if value.name in made]
            if fed := self._cut(list(body.node), outputs, values):
                yield fed

    def _cut(self, nodes: Sequence[NodeProto], outputs: list[str], values: Feeds) -> FedModel | None:
        """Make a model of the nodes, fed from `values` or else with made-up inputs. None if that cannot be done."""
        needs = fed_values(self._graph, nodes)
        types = {name: self._input_type(name, values.get(name)) for name in needs}
        if not outputs or not all(declared.element for declared in types.values()):
            return None
        types.update((name, self._output_type(name)) for name in outputs)
        real = {name: values[name] for name in needs if name in values}
        constants = {name: value for name, value in real.items() if name in self._constants and hasattr(value, "shape")}
        part = self._graph.derive(cut(self._graph, nodes, outputs, types, constants))
        feeds = {name: value for name, value in real.items() if name not in constants}
        if missing := [name for name in needs if name not in real]:
            shapes = {name: shape for name in missing if (shape := self._sized(name).shape) is not None}
            try:
                feeds = make_inputs(part, feeds, shapes, self._seed).feeds
            except OxinbError:
                return None
        return FedModel(part, feeds)

    def _declared(self, name: str) -> ValueType:
        return self._graph.declared.get(name, UNKNOWN)

    def _sized(self, name: str) -> ValueType:
        return self._graph.sized.get(name, UNKNOWN)

    def _output_type(self, name: str) -> ValueType:
        declared = self._declared(name)
        return replace(declared, dims=(None,) * len(declared.dims) if declared.dims else None)

    def _input_type(self, name: str, value: Any) -> ValueType:
        declared = self._declared(name)
        if not isinstance(value, np.ndarray) or declared.kind == "optional":
            return self._sized(name) if self._fixed and value is None else declared
        dims = declared.dims if declared.dims is not None and len(declared.dims) == value.ndim else (None,) * value.ndim
        sizes = (
            size if self._fixed or isinstance(dim, int) else None for dim, size in zip(dims, value.shape, strict=True)
        )
        return ValueType("tensor", helper.np_dtype_to_tensor_dtype(value.dtype), tuple(sizes))

    def _compute_on_cpu(self, names: Iterable[str]) -> None:
        """Compute these values on the CPU and keep them. No others are kept, as a large model's would not fit."""
        missing = [name for name in names if name not in self._values and name not in self._unobtainable]
        producers: set[int] = set()
        waiting = list(missing)
        while waiting:
            name = waiting.pop()
            if name in self._producer and name not in self._values and self._producer[name] not in producers:
                producers.add(self._producer[name])
                waiting += self._reads[self._producer[name]]
        fed = self._cut([self.nodes[index] for index in sorted(producers)], missing, self._values)
        if fed and (found := self._examiner.on_cpu(fed)) is not None:
            self._values.update(found)
        else:
            self._unobtainable.update(missing)
