"""Hands a model's empty outputs over through the CPU, by two operators that DirectML lacks."""

import numpy as np

from oxinb.graph import walk
from oxinb.graph.site import Site
from oxinb.graph.values import UNKNOWN
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _empty_outputs(site: Site) -> list[int]:
    """Those that are empty on the sizes that are fed, or a constant without elements in some branch."""
    graph, found = site.graph, []
    for at in (at for at, name in enumerate(site.node.output) if name in graph.outputs and len(graph.outputs) > 1):
        given = (body.output[at].name for _, body in walk.bodies(site.node) if site.key == "If" and body.output[at:])
        constants = (graph.stored[name].dims for name in given if name in graph.stored)
        found += [at] * any(0 in each for each in (site.output(at).dims or (), *constants))
    return (
        found if found and any(0 not in (graph.sized.get(name, UNKNOWN).dims or ()) for name in graph.outputs) else []
    )


def _replacement(patch: Patch) -> None:
    node = patch.keep()
    for at in _empty_outputs(patch.site):
        name, node.output[at] = node.output[at], patch.fresh("empty")
        wrapped = patch.add("com.microsoft.ExpandDims", node.output[at], patch.constant(0, np.int32))
        patch.add("com.microsoft.GatherND", wrapped, patch.constant([0]), to=name)


RULE = Rule(
    "empty-outputs", "", _replacement, "Pass the outputs that can be empty through the CPU ({}).", _empty_outputs
)
