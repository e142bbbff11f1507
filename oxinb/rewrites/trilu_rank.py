"""Brings a Trilu down to rank 3."""

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import END, add_slice


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    shape = patch.add("Shape", node.input[0])
    merged = patch.add("Concat", patch.constant([-1]), add_slice(patch, shape, [-2], [END], [0]), axis=0)
    triangles = patch.add("Trilu", patch.add("Reshape", node.input[0], merged), *node.input[1:], **site.attributes)
    patch.add("Reshape", triangles, shape, to=node.output[0])


RULE = Rule("trilu-rank", "Trilu", _replacement, "Merge the batch axes of Trilu ({}).")
