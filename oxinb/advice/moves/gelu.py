"""Keeps Gelu on DirectML, whether the file has the operator or a formula that the runtime fuses into it."""

import contextlib

from oxinb.advice.move import Move, State
from oxinb.advice.opset_choice import moved_to_first, ranked_opsets
from oxinb.backends.protocol import Reason
from oxinb.rewrites.opsets.gelu_formulas import GELU_OPSET, write_gelu
from oxinb.rewrites.patch import Patch, origin, patched, standard_nodes
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count


def _propose(state: State) -> Change | None:
    if not (ids := state.falling_back(Reason.NO_KERNEL)):
        return None
    graph = state.inlined
    found = [node for node in standard_nodes(graph, "Gelu", "Erf") if origin(node) in ids]
    if not found or graph.opset < GELU_OPSET:
        return None
    gelus = count(len(found), "Gelu")
    with contextlib.suppress(CannotFix):
        # The better cure, since DirectML then runs each as one operator.
        moved = moved_to_first(graph, [opset for opset in ranked_opsets(graph) if opset < GELU_OPSET])
        return Change(f"Write {gelus} as a formula at opset {moved.opset}, where it stays on DirectML.", moved.proto)
    before_erf = {node.input[0] for node in found if node.op_type == "Erf"}
    divisions = [node for node in standard_nodes(graph, "Div") if node.output[0] in before_erf]
    after, replaced = patched(graph, [*standard_nodes(graph, "Gelu"), *divisions], _unfusable)
    return Change(f"Write {gelus} as a formula that stays on DirectML.", after.proto) if replaced else None


def _unfusable(patch: Patch) -> None:
    """The runtime looks for a Div before the Erf."""
    node = patch.site.node
    if node.op_type == "Gelu":
        write_gelu(patch, patch.site.opset)
    else:
        patch.add("Mul", node.input[0], patch.add("Reciprocal", node.input[1]), to=node.output[0])


MOVE = Move("gelu", _propose)
