"""Moves a model to the opset at which DirectML has the most kernels for it."""

from oxinb.advice.fix import Case, Change, Fix
from oxinb.advice.fixes.opset_choice import NEWEST_IR_VERSION, better_opsets, moved_to_first
from oxinb.backends.directml.rules import NEWEST_OPSET
from oxinb.rewrites.opsets.drafts import Draft


def _propose(case: Case) -> Change | None:
    if case.placement is not None and not case.falling_back("opset") and not _is_too_new(case):
        return None
    draft = Draft.of(case)
    opsets = better_opsets(draft)
    if draft.opset <= NEWEST_OPSET and _is_too_new(case):
        opsets.append(draft.opset)
    if not opsets:
        return None
    moved = moved_to_first(draft, opsets)
    if moved.opset == draft.opset:
        return Change(f"Lower the IR version from {draft.proto.ir_version} to {moved.proto.ir_version}.", moved.proto)
    verb = "Lower" if moved.opset < draft.opset else "Raise"
    return Change(f"{verb} the opset from {draft.opset} to {moved.opset}.", moved.proto)


def _is_too_new(case: Case) -> bool:
    copy = case.model._copy
    return copy.opsets.get("", 1) > NEWEST_OPSET or copy.proto.ir_version > NEWEST_IR_VERSION


FIX = Fix("lower-opset", _propose)
