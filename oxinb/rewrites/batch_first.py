"""Turns recurrent layers with layout=1, which neither DirectML nor the CPU runs, into the usual layout."""

from oxinb.advice.fix import Case, Change, Fix
from oxinb.graph import walk
from oxinb.rewrites.opsets.drafts import Draft, keep_node
from oxinb.rewrites.patch import Patch, change_of

_SWAP = [1, 0, 2]
_BATCH_FIRST_INPUTS = (0, 5, 6)  # X, initial_h, initial_c
_OUTPUT_ORDERS = ([2, 0, 1, 3], _SWAP, _SWAP)  # Y, Y_h, Y_c


def _propose(case: Case) -> Change | None:
    draft = Draft.of(case)
    layers = [node for node in draft.nodes("LSTM", "GRU", "RNN") if any(node.output)]
    ids = {node.name for node in layers if walk.attributes(node).get("layout")}
    return change_of(draft, ids, _rewrite, "Transpose round the batch-first recurrent layers ({}).")


def _rewrite(patch: Patch) -> None:
    site = patch.site
    inputs = [
        patch.add("Transpose", name, perm=_SWAP) if name and index in _BATCH_FIRST_INPUTS else name
        for index, name in enumerate(site.node.input)
    ]
    layer = keep_node(patch, without=("layout",))
    layer.input[:] = inputs
    for index, (name, order) in enumerate(zip(site.node.output, _OUTPUT_ORDERS, strict=False)):
        if name:
            layer.output[index] = patch.fresh("time_first")
            patch.add("Transpose", layer.output[index], to=name, perm=order)


FIX = Fix("batch-first", _propose)
