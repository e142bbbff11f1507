"""Leaves out the Transpose of a scalar."""

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _replacement(patch: Patch) -> None:
    patch.add("Identity", patch.site.node.input[0], to=patch.site.node.output[0])


RULE = Rule(
    "no-transpose",
    "Transpose",
    _replacement,
    "Leave out the Transpose of a scalar ({}).",
    lambda site: site.input(0).dims == (),
)
