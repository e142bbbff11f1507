"""Passes a model's empty outputs through the CPU, by a Compress that keeps every row. DirectML has no Compress."""

import numpy as np
from onnx import numpy_helper

from oxinb.graph import walk
from oxinb.graph.site import Site
from oxinb.graph.values import UNKNOWN
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_slice


def _empty_outputs(site: Site) -> list[int]:
    """The positions of the node's outputs that are empty outputs of the model, if another output has elements.

    One counts if it is empty at the sizes that are fed, or if a branch gives a constant without elements for it.
    """
    graph, found = site.graph, []
    for at in (at for at, name in enumerate(site.node.output) if name in graph.outputs and len(graph.outputs) > 1):
        given = (body.output[at].name for _, body in walk.bodies(site.node) if site.key == "If" and body.output[at:])
        constants = (graph.stored[name].dims for name in given if name in graph.stored)
        if any(0 in dims for dims in (site.output(at).dims or (), *constants)):
            found.append(at)
    computed = (graph.sized.get(name, UNKNOWN) for name in graph.outputs if name not in graph.weights)
    return found if found and any(0 not in (value.dims or ()) for value in computed) else []


def _replacement(patch: Patch) -> None:
    node = patch.keep()
    for at in _empty_outputs(patch.site):
        name, node.output[at] = node.output[at], patch.fresh("empty")
        rows = add_slice(patch, patch.add("Shape", node.output[at]), [0], [1], [0])
        every_row = patch.add("ConstantOfShape", rows, value=numpy_helper.from_array(np.array([True])))
        patch.add("Compress", node.output[at], every_row, to=name, axis=0)


RULE = Rule(
    "empty-outputs", "", _replacement, "Pass the outputs that can be empty through the CPU ({}).", _empty_outputs
)
