"""A small model that follows from named choices. Changing one leaves the rest as they were."""

import random
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from oxinb.backends.directml.kernels import directml_kernels
from oxinb.graph.operators import schema_at
from oxinb.graph.values import Array, declaration

_T = TypeVar("_T")
Family = Callable[["Draw"], object]

# An option is repeated to make it likelier. The first is the simplest.
_RANKS = (2, 1, 3, 4, 0, 5, 2, 3, 4, 6, 1, 2, 3, 4, 5, 7, 8)
_TYPES = ("float32",) * 6 + ("float16", "int32", "int64", "float16", "uint8", "int8", "bool", "float64", "uint32")
_FLOAT16_FACTORS = (1, 1, 30, 300, 5000)  # the sums of the values, or their squares, may then be out of range
_OLDEST_OPSET, _CONTRIB_OPSET = 7, 17


class Draw:
    """`choices` has each choice's options and the place of the one taken: that in `fixed`, or else by the seed."""

    def __init__(self, key: str, seed: str, fixed: Mapping[str, int]) -> None:
        self._seed, self._fixed = seed, fixed
        self.domain, _, self.op = key.rpartition(".")
        self.choices: dict[str, tuple[int, list[Any]]] = {}
        self.feeds: dict[str, Array] = {}
        self._stored: dict[str, Array] = {}
        self._settings: set[str] = set()
        self._nodes: list[NodeProto] = []
        self._outputs: list[str] = []
        operator = directml_kernels().operators[key]
        opsets = sorted({max(each.version, _OLDEST_OPSET) for each in operator.kernels}, reverse=True)
        opsets = [each for each in opsets if not getattr(schema_at(self.op, each), "deprecated", False)]
        self.opset = _CONTRIB_OPSET if self.domain else self.pick("opset", [opsets[0], *opsets])
        self._kernel = operator.kernels_at(1 if self.domain else self.opset)[0]

    def pick(self, name: str, options: Iterable[_T]) -> _T:
        listed = list(options)
        at = self._fixed.get(name, random.Random(f"{self._seed}/{name}").randrange(2**30)) % len(listed)
        self.choices[name] = at, listed
        return listed[at]

    def maybe(self, name: str) -> bool:
        return self.pick(name, (False, True))

    def rarely(self, name: str) -> bool:
        return self.pick(name, (False, False, False, True))

    def type(self, position: int = 0, name: str = "type") -> str:
        """One that DirectML takes for the input at this position."""
        accepted = self._kernel.types.get(self._kernel.inputs[position], _TYPES)
        return self.pick(name, [each for each in _TYPES if each in accepted])

    def options(self, **values: Any) -> dict[str, Any]:
        """Attributes that each have their value here now and then, and are otherwise left out."""
        return {name: self.pick(name, (None, None, None, value)) for name, value in values.items()}

    def shape(self, lowest: int = 0, highest: int = 8, name: str = "x") -> list[int]:
        rank = self.pick(f"rank of {name}", [each for each in _RANKS if lowest <= each <= highest])
        sizes = [self.pick(f"{name}[{axis}]", (3, 2, 1, 4, 5) if rank < 5 else (2, 1, 3)) for axis in range(rank)]
        if rank and name == "x" and (empty := self.pick("empty axis", [None] * 14 + [0, -1])) is not None:
            sizes[empty] = 0
        return sizes

    def axis(self, rank: int, name: str = "axis") -> int:
        axis = self.pick(name, range(max(rank, 1)))
        return axis - rank * (self.opset > 10 and self.maybe(f"negative {name}"))

    def axes(self, rank: int) -> list[int]:
        """At least one."""
        first = self.axis(rank)
        return [first, *(each for each in range(rank) if (each - first) % rank and self.maybe(f"also axis {each}"))]

    def broadcast(self, shape: Sequence[int], name: str) -> list[int]:
        """A shape that broadcasts to `shape`."""
        kept = shape[self.pick(f"axes that {name} lacks", [0, *range(len(shape) + 1)]) :]
        return [1 if self.pick(f"{name} broadcasts {at}", (0, 0, 1)) else size for at, size in enumerate(kept)]

    def factor(self, dtype: str) -> int:
        """For the values of the main input."""
        return self.pick("size of the values", _FLOAT16_FACTORS) if dtype == "float16" else 1

    def random(self, name: str) -> np.random.Generator:
        return np.random.default_rng(zlib.crc32(f"{self._seed}/{name}".encode()))

    def tensor(self, name: str, shape: Sequence[int], low: float = -3, high: float = 3, dtype: str = "") -> str:
        kind = np.dtype(dtype or self.type())
        values: Array = self.random(name).uniform(max(low, 0) if kind.kind == "u" else low, high, tuple(shape))
        values = values * (self.factor(kind.name) if name == "x" else 1)
        values = values > 0 if kind.kind == "b" else values if kind.kind == "f" else np.ceil(values)
        return self.operand(name, np.asarray(values).astype(kind))

    def optional(self, name: str, shape: Sequence[int], low: float = -3, high: float = 3, dtype: str = "") -> str:
        return self.tensor(name, shape, low, high, dtype) if self.maybe(f"with {name}") else ""

    def operand(self, name: str, values: Array, ways: Sequence[str] = ("stored", "fed")) -> str:
        """The first is always fed."""
        (self._stored if self.feeds and self.pick(name, ways) == "stored" else self.feeds)[name] = values
        return name

    def setting(self, name: str, values: Any, dtype: Any = np.int64) -> str:
        """An input that describes the work, such as axes."""
        self._settings.add(name)
        return self.operand(name, np.asarray(values, dtype), ("stored", "stored", "stored", "fed"))

    def node(self, *inputs: str, outputs: Any = 1, op: Any = "", **named: Any) -> str:
        """Add the operator. What is `named`, and not None, is an attribute or an input, as its version has it.

        `outputs` is their number, or the positions of those that are wanted.
        """
        op, domain = (op, "") if op else (self.op, self.domain)
        schema, given, attributes = schema_at(op, self.opset, domain), list(inputs), {}
        places = [each.name for each in schema.inputs] if schema else []
        for name, value in ((name, value) for name, value in named.items() if value is not None):
            if name in places:
                given += [""] * (places.index(name) + 1 - len(given))
                given[places.index(name)] = self.setting(name, value, getattr(value, "dtype", np.int64))
            elif not schema or name in schema.attributes:
                attributes[name] = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        while given and not given[-1]:
            given.pop()
        wanted = range(outputs) if isinstance(outputs, int) else outputs
        made = [f"y{len(self._nodes)}_{at}" if at in wanted else "" for at in range(max(wanted) + 1)]
        self._outputs = list(filter(None, made))
        self._nodes.append(helper.make_node(op, given, made, op, domain=domain, **attributes))
        return self._outputs[0]

    def model(self) -> ModelProto:
        self._chain_before()
        self._chain_after()
        dynamic = self.pick("shapes", ("static", "dynamic")) == "dynamic"
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(values.dtype),
                [None] * values.ndim if dynamic and name not in self._settings else values.shape,
            )
            for name, values in self.feeds.items()
        ]
        weights = [numpy_helper.from_array(values, name) for name, values in self._stored.items()]
        graph = helper.make_graph(self._nodes, self.op, inputs, [declaration(n, None) for n in self._outputs], weights)
        imports = [helper.make_opsetid("", self.opset), *[helper.make_opsetid(self.domain, 1)] * bool(self.domain)]
        return helper.make_model(graph, ir_version=10, opset_imports=imports)

    def _chain_before(self) -> None:
        """A node that DirectML may fuse with the operator, which still gets the same values."""
        name, values = next(iter(self.feeds.items()))
        options = [None] * 4 + ["Transpose"] + ["Neg"] * (values.dtype.kind == "f")
        if name not in self._settings and (op := self.pick("before", options)):
            del self.feeds[name]
            self.feeds = {"before": np.array(-values if op == "Neg" else values.T, order="C"), **self.feeds}
            self._nodes.insert(0, helper.make_node(op, ["before"], [name], "before"))

    def _chain_after(self) -> None:
        inputs, outputs = self._kernel.inputs, self._kernel.outputs
        is_float = inputs[:1] == outputs[:1] and next(iter(self.feeds.values())).dtype.kind == "f"
        if op := self.pick("after", [None] * 5 + ["Transpose", "Cast"] + ["Relu", "Tanh", "Add"] * is_float):
            attributes: dict[str, Any] = {"to": TensorProto.FLOAT} if op == "Cast" else {}
            read = self._outputs[:1] * (2 if op == "Add" else 1)
            self._nodes.append(helper.make_node(op, read, ["after"], "after", **attributes))
            self._outputs[0] = "after"
