"""Sums the inner axis of a matrix product in several parts at once, and then adds the parts.

A GPU gives each tile of the result to one group of threads. A small result leaves most of it idle, while each thread
walks the whole inner axis.
"""

import math
from functools import partial

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.sibling_products import has_weight_matrix
from oxinb.rewrites.slicing import add_reduction, add_slice

_TILE_ROWS, _SHORTEST_PART, _MOST_PARTS = 32, 64, 64
_LEAST_SAVED = 128  # steps along the inner axis; fewer do not pay for the two further nodes


def _parts(site: Site, elements: int) -> int:
    """Choose the most parts whose results together have at most so many elements. 1 where that does not pay."""
    data, result = site.fixed_shape(site.node.input[0]), site.fixed_shape(site.node.output[0])
    is_scaled = site.get("alpha", 1) != 1 or site.get("beta", 1) != 1
    if not (data and result and all(data) and has_weight_matrix(site)) or is_scaled or site.get("transA"):
        return 1
    inner, each_part = data[-1], max(math.prod(data[:-1]), _TILE_ROWS) * result[-1]
    most = min(_MOST_PARTS, inner // _SHORTEST_PART, elements // each_part)
    parts = max((each for each in range(1, most + 1) if inner % each == 0), default=1)
    return parts if inner - inner // parts >= _LEAST_SAVED else 1


def _replacement(patch: Patch, elements: int) -> None:
    site, (data, weight, *_), (output,) = patch.site, patch.site.node.input, patch.site.node.output
    parts, inner = _parts(site, elements), site.fixed_shape(data)[-1]
    rows = patch.add("Reshape", data, patch.constant([-1, parts, inner // parts]))
    weight = patch.add("Transpose", weight) if site.get("transB") else weight
    weight = patch.add("Reshape", weight, patch.constant([parts, inner // parts, -1]))
    pieces = patch.add("MatMul", patch.add("Transpose", rows, perm=[1, 0, 2]), weight)
    sizes = site.type_of(output).shape or ()
    shape = patch.constant(sizes if site.graph.is_static else sizes[-1:])
    if not site.graph.is_static:  # a step and a prompt differ in their rows
        shape = patch.add("Concat", add_slice(patch, patch.add("Shape", data), [0], [-1], [0]), shape, axis=0)
    total = patch.add("Reshape", add_reduction(patch, "ReduceSum", pieces, 0), shape)
    if site.has_input(2):
        patch.add("Add", total, site.node.input[2])
    patch.nodes[-1].output[0] = output


def rule(name: str, elements: int) -> Rule:
    """For products whose shapes are fixed. `elements` is about how many results the GPU computes at once."""
    text = "Sum the inner axis of small matrix products in several parts at once ({})."
    return Rule(name, "MatMul Gemm", partial(_replacement, elements=elements), text, lambda s: _parts(s, elements) > 1)
