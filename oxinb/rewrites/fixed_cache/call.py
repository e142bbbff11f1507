"""One static call of a decoder: ids and a position in, the chosen token and its logits out, and the cache in both."""

from onnx import NodeProto, TensorProto

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import ValueType
from oxinb.rewrites.fixed_cache.attention import GROUPED, Attending
from oxinb.rewrites.fixed_cache.decoder import Cache, following
from oxinb.rewrites.fixed_cache.positions import Lengths
from oxinb.rewrites.fixed_cache.static import Static, assemble
from oxinb.rewrites.rule import CannotFix
from oxinb.rewrites.slicing import add_slice

_PRODUCTS = ("MatMul", "MatMulNBits")
_ELEMENTWISE = ("Identity", "Cast", "Add", "Mul", "Div", "Tanh")


class Call:
    """`inputs` and `outputs` are by their names among the nodes; `names` has those that the model will give them."""

    def __init__(self, lengths: Lengths, count: int) -> None:
        self._decoder, self._static = lengths.decoder, Attending(lengths, count)
        self._inputs, self._outputs, self._names = dict[str, ValueType](), dict[str, ValueType](), dict[str, str]()
        static, state = self._static, self._decoder.state
        trace = static.trace
        ids = self._port(self._inputs, static.fresh("ids"), "ids", TensorProto.INT64, 1, count)
        self._port(self._inputs, static.position, "position", TensorProto.INT64, 1)
        ids = static.reshape(ids, *trace.shape(state.tokens))
        static.add("Cast", ids, to=state.tokens, to_=trace.types[state.tokens].element)
        caches = [self._cache(number, cache) for number, cache in enumerate(self._decoder.caches)]
        static.copy_for([state.logits, *(present for _, present in caches)])
        if not static.attends:
            raise CannotFix("oxinb finds no attention that reads the cache, so it cannot hide the empty places.")
        made = {past for past, _ in caches}
        static.nodes = [node for node in static.nodes if node.op_type != "Cast" or node.output[0] not in made]
        for number, (_, present) in enumerate(caches):
            self._outputs[present], self._names[present] = trace.types[present], f"present.{number}"
        self._choose()

    def graphs(self, source_names: dict[str, str]) -> tuple[ModelGraph, ModelGraph | None]:
        """The call; and what it needs of the source, to be computed once. That is None if it needs nothing."""
        decoder, trace, nodes = self._decoder, self._static.trace, self._static.nodes
        unmoved = following(trace, {*decoder.source, *decoder.cross})
        moving = set(self._inputs)
        for node in nodes:
            if not moving.isdisjoint(node.input):
                moving.update(filter(None, node.output))
        unmoved -= moving
        own = walk.needed([node for node in nodes if node.output[0] not in unmoved], self._outputs)[0]
        read = {name: trace.types[name] for node in own for name in node.input if name in unmoved}
        names = {name: f"cross.{number}" for number, name in enumerate(read)}
        call = assemble(trace, own, self._inputs | read, self._outputs, self._names | names)
        if not read:
            return call, None
        first = Static(decoder.first, "first")
        first.copy_for(decoder.cross.values())
        for past, present in decoder.cross.items():
            first.add("Identity", present, to=past)
        made = {name for node in first.nodes for name in node.output}
        first.nodes += (node for node in nodes if node.output[0] not in made)
        outputs = {first.add("Identity", name): found for name, found in read.items()}
        names = source_names | dict(zip(outputs, names.values(), strict=True))
        return call, assemble(decoder.first, first.nodes, decoder.source, outputs, names)

    def _port(self, ports: dict[str, ValueType], name: str, public: str, element: int, *shape: int) -> str:
        ports[name], self._names[name] = ValueType("tensor", element, shape), public
        return name

    def _cache(self, number: int, cache: Cache) -> tuple[str, str]:
        """Declare its input. Returns both its ends, inside any casts: it is kept in the type that attention uses."""
        static, trace, length = self._static, self._static.trace, self._static.max_length
        past, present = cache.past, _behind(trace.producers, cache.present, "Identity")
        if trace.shape(present) != cache.at(length).shape:
            raise CannotFix(f"'{cache.present}' is not '{past}' with a place added for each token.")
        readers = self._readers(past)
        inner = _behind(trace.producers, present, "Identity", "Cast")
        is_cast = [node.op_type for node in readers] == ["Cast"]
        if is_cast and trace.types[readers[0].output[0]].element == trace.types[inner].element:
            past, present = readers[0].output[0], inner
        whole = static.fresh("past")
        self._port(self._inputs, whole, f"past.{number}", trace.types[past].element, *trace.shape(present))
        if any(node.op_type == GROUPED for node in (*readers, *self._readers(past), trace.producers[inner])):
            static.add("Identity", whole, to=past)
        else:
            add_slice(static, whole, [static.count], [length], [cache.axis], to=past)
        return past, present

    def _readers(self, name: str) -> list[NodeProto]:
        trace = self._static.trace
        readers = (node for node, _ in trace.graph.consumers(name))
        return [node for node in readers if node.output[0] in trace.types and node.output[0] not in trace.known]

    def _choose(self) -> None:
        static, logits = self._static, self._decoder.state.logits
        *leading, size = static.trace.shape(logits)
        if max(leading, default=1) > 1 and not self._narrow_head(logits):
            logits = add_slice(static, static.reshape(logits, -1, size), [static.count - 1], [static.count], [0])
        logits = static.reshape(logits, 1, size)
        self._port(self._outputs, static.add("ArgMax", logits, axis=1, keepdims=0), "token", TensorProto.INT64, 1)
        wide = static.add("Cast", logits, to_=TensorProto.FLOAT)
        self._port(self._outputs, wide, "logits", TensorProto.FLOAT, 1, size)

    def _narrow_head(self, value: str) -> bool:
        """Give the last product only the last token, if nothing after it mixes tokens."""
        static, trace = self._static, self._static.trace
        while (node := trace.producers[value]).op_type in _ELEMENTWISE:
            data = [name for name in node.input if name not in trace.known]
            if len(data) != 1 or not trace.derived.isdisjoint(node.input):
                return False
            value = data[0]
        if node.op_type not in _PRODUCTS or trace.shape(node.input[0])[:-1] != (1, static.count):
            return False
        at = next(index for index, own in enumerate(static.nodes) if own.output[0] == value)
        end = len(static.nodes)
        del trace.types[value]  # it gets another shape
        static.nodes[at].input[0] = add_slice(static, node.input[0], [static.count - 1], [static.count], [1])
        static.nodes[at:] = [*static.nodes[end:], *static.nodes[at:end]]
        return True


def _behind(producers: dict[str, NodeProto], name: str, *operators: str) -> str:
    while name in producers and producers[name].op_type in operators and producers[name].input[0] in producers:
        name = producers[name].input[0]
    return name
