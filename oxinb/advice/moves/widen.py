"""Computes in float32 the parts of a float16 model that overflow or fall back. The CPU does so already."""

from weakref import WeakKeyDictionary

from onnx import TensorProto

from oxinb.advice.move import Lab, Move, State
from oxinb.advice.moves.known_faults import warned_for
from oxinb.advice.precision.float16_limits import HEADROOM
from oxinb.advice.precision.magnitudes import TensorRanges, measure_tensors
from oxinb.advice.precision.retyping import Retyped
from oxinb.backends.directml.rules import refusal
from oxinb.backends.protocol import Reason
from oxinb.execution.exposing.float32 import has_float16
from oxinb.graph import walk
from oxinb.graph.values import FLOAT16_MAX
from oxinb.rewrites.in_float32 import NORMS
from oxinb.rewrites.patch import origin
from oxinb.rewrites.retyping import retyped
from oxinb.rewrites.rule import Change
from oxinb.wording import count, listing

_WIDENED: dict[int, int] = {TensorProto.FLOAT16: TensorProto.FLOAT}
_measured: WeakKeyDictionary[Lab, TensorRanges] = WeakKeyDictionary()


def _ranges(state: State) -> TensorRanges:
    if state.lab not in _measured:
        _measured[state.lab] = measure_tensors(state, errors=False)
    return _measured[state.lab]


def _widen_norms(state: State) -> Change | None:
    """Widen every normalisation if one overflows, since other inputs can make the others overflow too."""
    ids = warned_for(NORMS, state)
    overflows = ids and any(most > FLOAT16_MAX for id, most in _ranges(state).variances.items() if id in ids)
    return NORMS.apply(state.inlined, ids) if overflows else None


def _widen_overflows(state: State) -> Change | None:
    """Widen each connected group of nodes whose values come near float16's limit, if one of them passes it."""
    proto = state.graph.proto
    if not has_float16(proto):
        return None
    ranges = _ranges(state)
    sums = {id: total for id, total in ranges.sums.items() if id not in ranges.variances}  # norms have their own fix
    sites = {node.name: Retyped(node, state.graph, _WIDENED) for node in proto.graph.node}
    # An output that is too large overflows whatever computes it, so only what another node reads counts.
    inner = {name for site in sites.values() for name in site.node.input if name in site.changed}
    largest = {
        id: max([sums.get(id, 0), *(ranges.magnitudes.get(name, 0) for name in site.changed.keys() & inner)])
        for id, site in sites.items()
        if site.changed
    }
    near = [sites[id].node for id, most in largest.items() if most > FLOAT16_MAX / HEADROOM]
    overflowing = (group for group in walk.connected(near) if any(largest[node.name] > FLOAT16_MAX for node in group))
    ids = [node.name for group in overflowing for node in group]
    if not ids:
        return None
    return Change(
        f"Compute {count(len(ids), 'node')} in float32: values there reach {max(largest.values()):,.0f}, "
        f"and float16 ends at {FLOAT16_MAX:,.0f}.",
        retyped(state.graph, {id: sites[id].slots for id in ids}),
    )


def _widen_fallbacks(state: State) -> Change | None:
    """Widen the nodes that fall back to the CPU in float16, where DirectML takes them in float32."""
    ids = state.falling_back(Reason.TYPE)
    wider = (
        Retyped(node, state.inlined, _WIDENED) for node in (state.inlined.nodes if ids else ()) if origin(node) in ids
    )
    sites = [site for site in wider if site.changed and not refusal(site, state.adapter_types)]
    if not sites:
        return None
    operators = listing(sorted({site.node.op_type for site in sites}), most=3)
    return Change(
        f"Compute {operators} in float32 ({count(len(sites), 'node')}), which DirectML does not take in float16.",
        retyped(state.inlined, {site.node.name: site.slots for site in sites}),
    )


NORMS_MOVE = Move(NORMS.name, _widen_norms, cost=3, proves_fault=True)
MOVE = Move("keep-float32", _widen_overflows, cost=3, proves_fault=True)
FALLBACKS = Move("cast-to-float32", _widen_fallbacks)
MOVES = (NORMS_MOVE, MOVE, FALLBACKS)
