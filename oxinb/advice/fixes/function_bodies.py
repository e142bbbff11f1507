"""Replaces operators that DirectML has no kernel for by the bodies that ONNX defines for them."""

import contextlib

from onnx import NodeProto

from oxinb.advice.fix import CannotFix, Case, Change, Fix
from oxinb.advice.fixes.opset_choice import better_opsets, moved_to_first
from oxinb.backends.kernels import directml_kernels
from oxinb.rewrites.opsets.bodies import function_body
from oxinb.rewrites.opsets.drafts import Draft, expand, origin
from oxinb.wording import count, listing


def _propose(case: Case) -> Change | None:
    # The runtime may fail to load a model for want of any kernel, as it does with Swish at opset 25.
    ids = case.falling_back("no-kernel") if case.placement is not None else set(case.model._file_names)
    if not ids:
        return None
    draft = Draft.of(case)
    nodes = found = _expandable(draft, ids)
    if not found:
        return None
    while nodes:
        draft = draft.rewritten(nodes, expand)
        nodes = _expandable(draft, ids)
    operators = listing(sorted({node.op_type for node in found}))
    description = f"Write {operators} ({count(len(found), 'node')}) with simpler operators"
    with contextlib.suppress(CannotFix):
        # At the opsets that have these operators, parts of their bodies are past their kernels too.
        draft = moved_to_first(draft, better_opsets(draft))
        description += f", at opset {draft.opset}"
    return Change(f"{description}.", draft.proto)


def _expandable(draft: Draft, ids: set[str]) -> list[NodeProto]:
    # Gelu has a fix of its own, with a faster formula.
    sites = [draft.known.site(node) for node in draft.nodes() if origin(node) in ids and node.op_type != "Gelu"]
    return [site.node for site in sites if not directml_kernels().find(site) and function_body(site)]


FIX = Fix("expand-functions", _propose)
