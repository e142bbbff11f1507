"""Finds the caches that a model's genai_config.json wants in one buffer, as both past and present."""

from dataclasses import dataclass

from onnx import NodeProto, helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.usage import GROUPED, TOTAL_LENGTH
from oxinb.model.io import companions


@dataclass(frozen=True)
class SharedCache:
    """pairs: the output that goes with each cache.  total: the input that gives the total length, or that length."""

    pairs: dict[str, str]
    total: str | int

    def copier(self, graph: ModelGraph) -> bytes:
        """A model that gives each cache back, under its output's name."""
        types = {name: helper.make_tensor_type_proto(graph.inputs[name].element, None) for name in self.pairs}
        nodes = [helper.make_node("Identity", [name], [output]) for name, output in self.pairs.items()]
        inputs = [helper.make_value_info(name, each) for name, each in types.items()]
        outputs = [helper.make_value_info(self.pairs[name], each) for name, each in types.items()]
        whole = helper.make_graph(nodes, "copier", inputs, outputs)
        return helper.make_model(whole, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]).SerializeToString()


def grouped_caches(graph: ModelGraph) -> dict[str, str]:
    """The inputs that a GroupQueryAttention takes as its past, each with the output that is its present."""
    found = (pair for node in _grouped(graph) for pair in zip(node.input[3:5], node.output[1:3], strict=False))
    return {past: present for past, present in found if past in graph.inputs and present in graph.outputs}


def shared_cache(graph: ModelGraph) -> SharedCache | None:
    """None without that config, or without such caches."""
    if not ((pairs := grouped_caches(graph)) and companions.shares_buffer(graph)):
        return None
    total = _grouped(graph)[0].input[TOTAL_LENGTH]
    sources = graph.elements(total) or list(walk.needed(graph.main_nodes, [total])[1] & graph.inputs.keys())
    return SharedCache(pairs, sources[0]) if len(sources) == 1 else None


def _grouped(graph: ModelGraph) -> list[NodeProto]:
    return [node for node in graph.main_nodes if node.op_type == GROUPED and len(node.input) > TOTAL_LENGTH]
