"""Writes a SkipLayerNormalization as Add nodes and a plain normalisation."""

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    bias_at, total = 3 if "Simplified" in node.op_type else 4, patch.add("Add", *node.input[:2])
    total = patch.add("Add", total, node.input[bias_at]) if site.has_input(bias_at) else total
    op, epsilon = node.op_type.removeprefix("Skip"), site.get("epsilon", 1e-12)
    patch.add(op, total, *filter(None, node.input[2:bias_at]), to=node.output[0], epsilon=epsilon, axis=-1)
    if site.has_output(3):
        patch.add("Identity", total, to=node.output[3])


RULE = Rule(
    "skip-apart",
    "com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization",
    _replacement,
    "Move the skip connection out of the normalisation, into a separate Add ({}).",
    lambda site: not (site.has_output(1) or site.has_output(2)),
)
