"""Takes Asinh of the magnitude, and restores the sign."""

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _may_be_negative(site: Site) -> bool:
    source = site.graph.producers.get(site.node.input[0])
    return not (source and source.op_type in ("Abs", "Relu"))


def _replacement(patch: Patch) -> None:
    node = patch.site.node
    magnitude = patch.add("Asinh", patch.add("Abs", node.input[0]))
    patch.add("Mul", patch.add("Sign", node.input[0]), magnitude, to=node.output[0])


RULE = Rule("odd-asinh", "Asinh", _replacement, "Write Asinh(x) as Sign(x) * Asinh(Abs(x)) ({}).", _may_be_negative)
