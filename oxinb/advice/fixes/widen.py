"""Computes in float32 the parts of a float16 model that overflow or fall back. The CPU does so already."""

from weakref import WeakKeyDictionary

from onnx import TensorProto

from oxinb.advice.fix import Case, Fix
from oxinb.advice.precision.float16_limits import HEADROOM
from oxinb.advice.precision.magnitudes import TensorRanges, measure_tensors
from oxinb.advice.precision.retyping import Retyped, with_types
from oxinb.backends.directml.rules import refusal
from oxinb.backends.protocol import Reason
from oxinb.execution.exposing.float32 import has_float16
from oxinb.graph import walk
from oxinb.graph.values import FLOAT16_MAX
from oxinb.rewrites.patch import origin
from oxinb.rewrites.retyping import retyped
from oxinb.rewrites.rule import Change
from oxinb.wording import count, listing

_WIDENED: dict[int, int] = {TensorProto.FLOAT16: TensorProto.FLOAT}
_measured: WeakKeyDictionary[Case, TensorRanges] = WeakKeyDictionary()


def _ranges(case: Case) -> TensorRanges:
    if case not in _measured:
        _measured[case] = measure_tensors(case, errors=False)
    return _measured[case]


def has_overflowing_norm(case: Case) -> bool:
    """Whether the inputs that are fed take the variance of a float16 normalisation out of range."""
    ids = case.warned_of("float16-norm")
    return any(most > FLOAT16_MAX for each, most in _ranges(case).variances.items() if each in ids)


def _propose(case: Case) -> Change | None:
    proto = case.graph.proto
    if not has_float16(proto):
        return None
    found = _ranges(case)
    sums = {
        each: total for each, total in found.sums.items() if each not in found.variances
    }  # norms have their own fix
    sites = {node.name: Retyped(node, case.graph, _WIDENED) for node in proto.graph.node}
    # An output that is too large overflows whatever computes it, so only what another node reads counts.
    inner = {name for site in sites.values() for name in site.node.input if name in site.changed}
    largest = {
        each: max([sums.get(each, 0), *(found.magnitudes.get(name, 0) for name in site.changed.keys() & inner)])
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


def _where_it_falls_back(case: Case) -> Change | None:
    ids = case.falling_back(Reason.TYPE)
    wider = (
        Retyped(node, case.inlined, _WIDENED) for node in (case.inlined.nodes if ids else ()) if origin(node) in ids
    )
    sites = [site for site in wider if site.changed and not refusal(site, case.adapter_types)]
    if not sites:
        return None
    operators = listing(sorted({site.node.op_type for site in sites}), most=3)
    return Change(
        f"Compute {operators} in float32 ({count(len(sites), 'node')}), which DirectML does not take in float16.",
        retyped(case.inlined, {site.node.name: site.slots for site in sites}),
    )


FIX = Fix("keep-float32", _propose)
FALLBACKS = Fix("cast-to-float32", _where_it_falls_back)
