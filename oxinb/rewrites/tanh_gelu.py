"""Keeps the runtime from fusing Gelu's tanh formula into FastGelu."""

import math

from onnx import NodeProto

from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def adds_one(site: Site) -> bool:
    """Whether it is the `1 + tanh(sqrt(2 / pi) * ...)` of that formula, in float32."""
    graph, reader = site.graph, site.graph.only_consumer(site.node.output[0])
    if not (reader and reader.op_type == "Mul" and site.output().name == "float32"):
        return False
    tanh = graph.producers.get(site.node.input[_tanh_position(site)])
    if not (tanh and tanh.op_type == "Tanh" and site.constant(1 - _tanh_position(site)) == [1]):
        return False
    outer = _producers(graph, [tanh], "Mul")
    cubed = _producers(graph, _producers(graph, _producers(graph, outer, "Add"), "Mul"), "Pow")
    # The runtime knows two forms: with Pow, and with the factor on x itself. It leaves x * x * x alone.
    scaled = outer if cubed else _producers(graph, outer, "Mul")
    factors = (graph.elements(name) for node in scaled for name in node.input)
    return any(len(factor) == 1 and math.isclose(factor[0], math.sqrt(2 / math.pi), rel_tol=1e-4) for factor in factors)


def _producers(graph: ModelGraph, readers: list[NodeProto], op: str) -> list[NodeProto]:
    """The nodes of this operator that feed any of the readers."""
    makers = (graph.producers.get(name) for reader in readers for name in reader.input)
    return [node for node in makers if node and node.op_type == op]


def _tanh_position(site: Site) -> int:
    return int(site.constant(0) == [1])


def _replacement(patch: Patch) -> None:
    node, at = patch.site.node, _tanh_position(patch.site)
    patch.add("Sub", node.input[at], patch.add("Neg", node.input[1 - at]), to=node.output[0])


RULE = Rule(
    "unfused-gelu",
    "Add",
    _replacement,
    "Subtract -1 instead of adding 1 in Gelu's tanh formula, so that it is not fused into FastGelu ({}).",
    adds_one,
)
