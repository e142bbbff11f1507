"""Keeps Gelu on DirectML, whether the file has the operator or a formula that the runtime fuses into it."""

import contextlib

from oxinb.advice.move import Move, State
from oxinb.advice.opset_choice import move_to_first_opset, ranked_opsets
from oxinb.backends.protocol import Reason
from oxinb.rewrites.opsets.gelu_formulas import GELU_OPSET, write_gelu
from oxinb.rewrites.patch import Patch, origin, patched, standard_nodes
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count


def _propose(state: State) -> Change | None:
    """Move to an opset before Gelu existed; failing that, write a formula that the runtime does not fuse."""
    if not (ids := state.falling_back(Reason.NO_KERNEL)):
        return None
    graph = state.inlined
    falling_back = [node for node in standard_nodes(graph, "Gelu", "Erf") if origin(node) in ids]
    if not falling_back or graph.opset < GELU_OPSET:
        return None
    gelus = count(len(falling_back), "Gelu")
    with contextlib.suppress(CannotFix):
        # The better cure, since DirectML then runs each as one operator.
        moved = move_to_first_opset(graph, [opset for opset in ranked_opsets(graph) if opset < GELU_OPSET])
        return Change(f"Write {gelus} as a formula at opset {moved.opset}, where it stays on DirectML.", moved.proto)
    before_erf = {node.input[0] for node in falling_back if node.op_type == "Erf"}
    divisions = [node for node in standard_nodes(graph, "Div") if node.output[0] in before_erf]
    after, replaced = patched(graph, [*standard_nodes(graph, "Gelu"), *divisions], _write_unfusable)
    return Change(f"Write {gelus} as a formula that stays on DirectML.", after.proto) if replaced else None


def _write_unfusable(patch: Patch) -> None:
    """Write a Gelu as its formula, and a Div as a Mul: the runtime's fusion looks for a Div before the Erf."""
    node = patch.site.node
    if node.op_type == "Gelu":
        write_gelu(patch, patch.site.opset)
    else:
        patch.add("Mul", node.input[0], patch.add("Reciprocal", node.input[1]), to=node.output[0])


MOVE = Move("gelu", _propose)
