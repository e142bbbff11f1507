"""Keeps on the CPU a Fourier transform whose phase the model takes, as vocoders do.

The imaginary part of a real signal's first and last bin is zero but for rounding. The sign of that residue decides
between a phase of pi and of -pi. It follows from the GPU's own sine, and the layers that follow tell the two apart.
"""

from dataclasses import replace

from oxinb.advice import on_cpu
from oxinb.advice.move import Move
from oxinb.graph.operators import MOVES
from oxinb.graph.site import Site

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
    condition=lambda site: _has_phase_taken(site) and not on_cpu.is_kept(site),
)
MOVE = Move(RULE.name, lambda state: RULE.apply(state.inlined))
