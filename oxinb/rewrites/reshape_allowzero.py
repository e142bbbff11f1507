"""Drops Reshape's allowzero where the shape holds a -1: ONNX allows no 0 beside it, so the meaning is the same."""

from oxinb.advice.fix import Case, Change, Fix
from oxinb.placement.tracing import always_holds
from oxinb.rewrites.patch import Patch, change_of


def _rewrite(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    if node.op_type == "Reshape" and site.get("allowzero") and always_holds(site.known, node.input[1], -1):
        patch.add("Reshape", *node.input, to=node.output[0])


def _propose(case: Case) -> Change | None:
    return change_of(case, case.warned_of("reshape-allowzero"), _rewrite, "Drop allowzero from Reshape with a -1 ({}).")


FIX = Fix("reshape-allowzero", _propose)
