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
    tanh = graph.producers.get(site.node.input[_curve(site)])
    if not (tanh and tanh.op_type == "Tanh" and site.constant(1 - _curve(site)) == [1]):
        return False
    outer = _made_by(graph, [tanh], "Mul")
    cubed = _made_by(graph, _made_by(graph, _made_by(graph, outer, "Add"), "Mul"), "Pow")
    # The runtime knows two forms: with Pow, and with the factor on x itself. It leaves x * x * x alone.
    scaled = outer if cubed else _made_by(graph, outer, "Mul")
    factors = (graph.elements(name) for each in scaled for name in each.input)
    return any(len(each) == 1 and math.isclose(each[0], math.sqrt(2 / math.pi), rel_tol=1e-4) for each in factors)


def _made_by(graph: ModelGraph, readers: list[NodeProto], op: str) -> list[NodeProto]:
    makers = (graph.producers.get(name) for each in readers for name in each.input)
    return [each for each in makers if each and each.op_type == op]


def _curve(site: Site) -> int:
    return int(site.constant(0) == [1])


def _subtract(patch: Patch) -> None:
    node, curve = patch.site.node, _curve(patch.site)
    patch.add("Sub", node.input[curve], patch.add("Neg", node.input[1 - curve]), to=node.output[0])


RULE = Rule(
    "unfused-gelu", "Add", _subtract, "Subtract -1 in Gelu's tanh formula, so that it is not fused ({}).", adds_one
)
