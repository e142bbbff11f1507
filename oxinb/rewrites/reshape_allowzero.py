"""Drops Reshape's allowzero where the shape holds a -1: ONNX allows no 0 beside it, so the meaning is the same."""

from oxinb.graph.site import Site
from oxinb.graph.tracing import always_holds
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _has_needless_allowzero(site: Site) -> bool:
    return bool(site.get("allowzero")) and always_holds(site.graph, site.node.input[1], -1)


def _replacement(patch: Patch) -> None:
    patch.add("Reshape", *patch.site.node.input, to=patch.site.node.output[0])


RULE = Rule(
    "reshape-allowzero",
    "Reshape",
    _replacement,
    "Drop allowzero from Reshape where the shape holds a -1 ({}).",
    _has_needless_allowzero,
)
