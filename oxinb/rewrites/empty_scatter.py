"""Skips a ScatterND that has no indices, and gives its data unchanged."""

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _is_unguarded(site: Site) -> bool:
    """True unless this rewrite's Where already follows the node."""
    reader = site.graph.only_consumer(site.node.output[0])
    return not (reader and reader.op_type == "Where" and reader.input[1:] == [site.node.input[0], site.node.output[0]])


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    if 0 in (site.type_of(node.input[1]).dims or ()):
        patch.add("Identity", node.input[0], to=node.output[0])
    else:
        is_empty = patch.add("Equal", patch.add("Size", node.input[1]), patch.constant(0))
        scattered = patch.add(node.op_type, *node.input, **site.attributes)
        patch.add("Where", is_empty, node.input[0], scattered, to=node.output[0])


RULE = Rule("empty-scatter", "ScatterND", _replacement, "Skip a scatter that has no indices ({}).", _is_unguarded)
