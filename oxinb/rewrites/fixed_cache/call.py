"""One static call of a decoder: ids and a position in, the chosen token and its logits out, and the cache in both."""

from onnx import NodeProto, TensorProto

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import ValueType
from oxinb.rewrites.fixed_cache.attention import GROUPED, AttentionBuilder
from oxinb.rewrites.fixed_cache.decoder import Cache, dependents
from oxinb.rewrites.fixed_cache.positions import LengthProbe
from oxinb.rewrites.fixed_cache.static import StaticBuilder, assemble
from oxinb.rewrites.rule import CannotFix
from oxinb.rewrites.slicing import add_slice

_PRODUCTS = ("MatMul", "MatMulNBits")
_ELEMENTWISE = ("Identity", "Cast", "Add", "Mul", "Div", "Tanh")


class Call:
    """Builds the static graph of a call of `count` tokens."""

    def __init__(self, lengths: LengthProbe, count: int) -> None:
        self._decoder, self._builder = lengths.decoder, AttentionBuilder(lengths, count)
        self._inputs, self._outputs = dict[str, ValueType](), dict[str, ValueType]()  # by their names among the nodes
        self._names: dict[str, str] = {}  # the name that each of those will have in the model
        builder, state = self._builder, self._decoder.state
        trace = builder.trace
        ids = self._declare(self._inputs, builder.fresh("ids"), "ids", TensorProto.INT64, 1, count)
        self._declare(self._inputs, builder.position, "position", TensorProto.INT64, 1)
        ids = builder.reshape(ids, *trace.shape(state.tokens))
        builder.add("Cast", ids, to=state.tokens, to_=trace.types[state.tokens].element)
        caches = [self._declare_cache(number, cache) for number, cache in enumerate(self._decoder.caches)]
        builder.copy_for([state.logits, *(present for _, present in caches)])
        if not builder.has_mask:
            raise CannotFix("oxinb finds no attention that reads the cache, so it cannot hide the empty places.")
        made = {past for past, _ in caches}
        builder.nodes = [node for node in builder.nodes if node.op_type != "Cast" or node.output[0] not in made]
        for number, (_, present) in enumerate(caches):
            self._outputs[present], self._names[present] = trace.types[present], f"present.{number}"
        self._add_token_and_logits()

    def graphs(self, source_names: dict[str, str]) -> tuple[ModelGraph, ModelGraph | None]:
        """Return the call's graph, and the graph of what it needs of the source, which is computed once.

        The second is None if it needs nothing.
        """
        decoder, trace, nodes = self._decoder, self._builder.trace, self._builder.nodes
        from_source = dependents(trace, {*decoder.source, *decoder.cross})
        per_call = set(self._inputs)
        for node in nodes:
            if not per_call.isdisjoint(node.input):
                per_call.update(filter(None, node.output))
        from_source -= per_call
        per_call_nodes = walk.needed([node for node in nodes if node.output[0] not in from_source], self._outputs)[0]
        read = {name: trace.types[name] for node in per_call_nodes for name in node.input if name in from_source}
        names = {name: f"cross.{number}" for number, name in enumerate(read)}
        call = assemble(trace, per_call_nodes, self._inputs | read, self._outputs, self._names | names)
        if not read:
            return call, None
        first = StaticBuilder(decoder.first, "first")
        first.copy_for(decoder.cross.values())
        for past, present in decoder.cross.items():
            first.add("Identity", present, to=past)
        made = {name for node in first.nodes for name in node.output}
        first.nodes += (node for node in nodes if node.output[0] not in made)
        outputs = {first.add("Identity", name): found for name, found in read.items()}
        names = source_names | dict(zip(outputs, names.values(), strict=True))
        return call, assemble(decoder.first, first.nodes, decoder.source, outputs, names)

    def _declare(self, ports: dict[str, ValueType], name: str, public: str, element: int, *shape: int) -> str:
        ports[name], self._names[name] = ValueType("tensor", element, shape), public
        return name

    def _declare_cache(self, number: int, cache: Cache) -> tuple[str, str]:
        """Declare one tensor of the cache as an input. Return the names of its past and its present.

        Both lie inside any casts, so that the cache is kept in the type that attention uses.
        """
        builder, trace, length = self._builder, self._builder.trace, self._builder.max_length
        past, present = cache.past, _skip_back(trace.producers, cache.present, "Identity")
        if trace.shape(present) != cache.at(length).shape:
            raise CannotFix(f"'{cache.present}' is not '{past}' with a place added for each token.")
        readers = self._readers(past)
        inner = _skip_back(trace.producers, present, "Identity", "Cast")
        is_cast = [node.op_type for node in readers] == ["Cast"]
        if is_cast and trace.types[readers[0].output[0]].element == trace.types[inner].element:
            past, present = readers[0].output[0], inner
        whole = builder.fresh("past")
        self._declare(self._inputs, whole, f"past.{number}", trace.types[past].element, *trace.shape(present))
        if any(node.op_type == GROUPED for node in (*readers, *self._readers(past), trace.producers[inner])):
            builder.add("Identity", whole, to=past)
        else:
            add_slice(builder, whole, [builder.count], [length], [cache.axis], to=past)
        return past, present

    def _readers(self, name: str) -> list[NodeProto]:
        trace = self._builder.trace
        readers = (node for node, _ in trace.graph.consumers(name))
        return [node for node in readers if node.output[0] in trace.types and node.output[0] not in trace.known]

    def _add_token_and_logits(self) -> None:
        builder, logits = self._builder, self._decoder.state.logits
        *leading, size = builder.trace.shape(logits)
        if max(leading, default=1) > 1 and not self._narrow_head(logits):
            logits = add_slice(builder, builder.reshape(logits, -1, size), [builder.count - 1], [builder.count], [0])
        logits = builder.reshape(logits, 1, size)
        self._declare(self._outputs, builder.add("ArgMax", logits, axis=1, keepdims=0), "token", TensorProto.INT64, 1)
        wide = builder.add("Cast", logits, to_=TensorProto.FLOAT)
        self._declare(self._outputs, wide, "logits", TensorProto.FLOAT, 1, size)

    def _narrow_head(self, value: str) -> bool:
        """Give the last product only the last token, if nothing after it mixes tokens. Return whether it did."""
        builder, trace = self._builder, self._builder.trace
        while (node := trace.producers[value]).op_type in _ELEMENTWISE:
            data = [name for name in node.input if name not in trace.known]
            if len(data) != 1 or not trace.derived.isdisjoint(node.input):
                return False
            value = data[0]
        if node.op_type not in _PRODUCTS or trace.shape(node.input[0])[:-1] != (1, builder.count):
            return False
        at = next(index for index, added in enumerate(builder.nodes) if added.output[0] == value)
        end = len(builder.nodes)
        del trace.types[value]  # it gets another shape
        builder.nodes[at].input[0] = add_slice(builder, node.input[0], [builder.count - 1], [builder.count], [1])
        builder.nodes[at:] = [*builder.nodes[end:], *builder.nodes[at:end]]
        return True


def _skip_back(producers: dict[str, NodeProto], name: str, *operators: str) -> str:
    """Follow a value back through any of these operators, to the value that they start from."""
    while name in producers and producers[name].op_type in operators and producers[name].input[0] in producers:
        name = producers[name].input[0]
    return name
