"""Keeps on the CPU a Fourier transform whose phase the model takes, as vocoders do.

The imaginary part of a real signal's first and last bin is zero but for rounding. The sign of that residue decides
between a phase of pi and of -pi. It follows from the GPU's own sine, and the layers that follow tell the two apart.
"""

from dataclasses import replace

from oxinb.advice import on_cpu
from oxinb.advice.move import Move, State
from oxinb.graph.operators import MOVES
from oxinb.graph.site import Site
from oxinb.rewrites.rule import Change

_BEFORE_ATAN = (*MOVES, "Div", "Cast", "Add", "Neg")


def _has_phase_taken(site: Site) -> bool:
    """True if the node's output reaches an Atan through light arithmetic alone."""
    waiting, seen = list(site.node.output), set[str]()
    while waiting:
        for reader, _ in site.graph.consumers(waiting.pop()):
            if reader.op_type == "Atan":
                return True
            if reader.op_type in _BEFORE_ATAN and reader.name not in seen:
                seen.add(reader.name)
                waiting += reader.output
    return False


RULE = replace(
    on_cpu.RULE,
    name="phase-on-cpu",
    operators="STFT DFT",
    description="Keep the Fourier transform on the CPU ({}): a GPU's rounding can turn a phase of pi into -pi.",
    condition=_has_phase_taken,
)


def _propose(state: State) -> Change | None:
    """Go by the placement, since a later move such as pinning can undo the helper nodes."""
    return RULE.apply(state.inlined, state.on_device() if state.placement else None)


MOVE = Move(RULE.name, _propose)
