"""Computes in float32 the parts of a float16 model that overflow. The CPU does so already, which hides them."""

from onnx import TensorProto

from oxinb.advice.fix import Case, Fix
from oxinb.advice.precision.float16_limits import HEADROOM
from oxinb.advice.precision.magnitudes import measure_tensors
from oxinb.advice.precision.retyping import Retyped, with_types
from oxinb.execution.exposing.float32 import has_float16
from oxinb.graph import walk
from oxinb.graph.values import FLOAT16_MAX
from oxinb.rewrites.rule import Change
from oxinb.wording import count

_WIDENED: dict[int, int] = {TensorProto.FLOAT16: TensorProto.FLOAT}


def _propose(case: Case) -> Change | None:
    proto = case.graph.proto
    if not has_float16(proto):
        return None
    found = measure_tensors(case, errors=False)
    sites = {node.name: Retyped(node, case.graph, _WIDENED) for node in proto.graph.node}
    # An output that is too large overflows whatever computes it, so only what another node reads counts.
    inner = {name for site in sites.values() for name in site.node.input if name in site.changed}
    largest = {
        each: max([found.sums.get(each, 0), *(found.magnitudes.get(name, 0) for name in site.changed.keys() & inner)])
        for each, site in sites.items()
        if site.changed
    }
    near = [sites[each].node for each, most in largest.items() if most > FLOAT16_MAX / HEADROOM]
    ids = [
        node.name
        for run in walk.connected(near)
        if any(largest[each.name] > FLOAT16_MAX for each in run)
        for node in run
    ]
    if not ids:
        return None
    return Change(
        f"Compute {count(len(ids), 'node')} in float32: values there reach {max(largest.values()):,.0f}, "
        f"and float16 ends at {FLOAT16_MAX:,.0f}.",
        with_types(case, {each: sites[each] for each in ids}),
    )


FIX = Fix("keep-float32", _propose)
