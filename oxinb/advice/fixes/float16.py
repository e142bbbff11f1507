"""Converts to float16 the nodes that can bear it."""

from collections import Counter

from onnx import TensorProto

from oxinb.advice.fix import FLOAT16, Case, Fix
from oxinb.advice.precision.float16_limits import float16_risks
from oxinb.advice.precision.retyping import Retyped, with_types
from oxinb.analyses.profile.result import Part
from oxinb.backends.directml.rules import refusal
from oxinb.backends.protocol import Reason
from oxinb.execution.judging.noise import is_quantised
from oxinb.execution.judging.precision import float_types
from oxinb.graph import walk
from oxinb.graph.operators import SHAPE_OPERATORS
from oxinb.graph.tracing import shape_values
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count, listing

_HALVED: dict[int, int] = {TensorProto.FLOAT: TensorProto.FLOAT16}
_WORTH_CASTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN", "Gather")
_SHORTEST_RUN = 3
_UNMEASURED = "cannot be measured inside a subgraph"


def _propose(case: Case) -> Change | None:
    if float_types(case.graph) - {"float64"} != {"float32"} or is_quantised(case.graph):
        return None
    sites, kept = _convertible(case)
    if not sites:
        return None
    kept = _with_risks(case, sites, kept)
    for run in walk.connected([site.node for each, site in sites.items() if each not in kept]):
        if kept and len(run) < _SHORTEST_RUN and not any(node.op_type in _WORTH_CASTS for node in run):
            kept |= {node.name: "would only add casts" for node in run}
    reasons = listing(f"{number:,} {reason}" for reason, number in Counter(kept.values()).most_common())
    converted = {each: site for each, site in sites.items() if each not in kept}
    if not converted:
        raise CannotFix(f"No node can be converted to float16: {reasons}.")
    staying = f"Keep {count(len(kept), 'node')} in float32: {reasons}." if kept else "None stays in float32."
    return Change(f"Convert {count(len(converted), 'node')} to float16. {staying}", with_types(case, converted))


def sites_to_search(case: Case) -> dict[str, Retyped]:
    """In running order. A trial judges the nodes inside subgraphs, which cannot be measured."""
    sites, kept = _convertible(case)
    kept = _with_risks(case, sites, kept)
    return {each: site for each, site in sites.items() if kept.get(each) in (None, _UNMEASURED)}


def converting(case: Case, sites: dict[str, Retyped], ids: list[str]) -> Change:
    """Of those that were searched."""
    text = f"Convert {count(len(ids), 'node')} to float16, chosen by trial from {len(sites):,} that might bear it."
    return Change(text, with_types(case, {each: sites[each] for each in ids}))


def _with_risks(case: Case, sites: dict[str, Retyped], kept: dict[str, str]) -> dict[str, str]:
    if "float16" not in case.adapter_types:
        raise CannotFix("The adapter lacks float16.")
    kept = dict(kept)
    for each, reason in float16_risks(case) if sites.keys() - kept.keys() else ():
        if each in sites:
            kept.setdefault(each, reason)
    return kept


def _convertible(case: Case) -> tuple[dict[str, Retyped], dict[str, str]]:
    """The nodes that compute in float32; and those that must stay so whatever their values, with the reason."""
    sites, kept = {}, {}
    shapes, followers, types = shape_values(case.graph), case.falling_back(Reason.SHAPE_ARITHMETIC), case.adapter_types
    for path, node in walk.nodes(case.graph.proto.graph):
        site = Retyped(node, case.graph, _HALVED)
        if not site.changed or node.op_type in SHAPE_OPERATORS:
            continue
        sites[node.name] = site
        if node.name in followers or refusal(site, types):
            kept[node.name] = "would run on the CPU"
        elif node.output[0] in shapes and not any(name in case.graph.weights for name in node.input[:1]):
            kept[node.name] = "would round sizes"
        elif path != walk.MAIN:
            kept[node.name] = _UNMEASURED
    return sites, kept


FIX = Fix("float16", _propose, FLOAT16, (Part.GPU,))
SEARCHED = Fix("partly-float16", lambda _: None, FLOAT16)
