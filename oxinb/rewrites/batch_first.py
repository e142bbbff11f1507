"""Turns recurrent layers with layout=1, which neither DirectML nor the CPU runs, into the usual layout."""

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule

_SWAP = [1, 0, 2]
_BATCH_FIRST_INPUTS = (0, 5, 6)  # X, initial_h, initial_c
_OUTPUT_ORDERS = ([2, 0, 1, 3], _SWAP, _SWAP)  # Y, Y_h, Y_c


def _replacement(patch: Patch) -> None:
    site = patch.site
    inputs = [
        patch.add("Transpose", name, perm=_SWAP) if name and index in _BATCH_FIRST_INPUTS else name
        for index, name in enumerate(site.node.input)
    ]
    layer = patch.keep(without=("layout",))
    layer.input[:] = inputs
    for index, (name, order) in enumerate(zip(site.node.output, _OUTPUT_ORDERS, strict=False)):
        if name:
            layer.output[index] = patch.fresh("time_first")
            patch.add("Transpose", layer.output[index], to=name, perm=order)


RULE = Rule(
    "batch-first",
    "LSTM GRU RNN",
    _replacement,
    "Run the batch-first recurrent layers time-first, between Transposes ({}).",
    lambda site: site.get("layout") and any(site.node.output),
)
