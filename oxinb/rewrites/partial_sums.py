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
from oxinb.rewrites.slicing import add_slice, add_sum

_TILE_ROWS, _SHORTEST_PART, _MOST_PARTS = 32, 64, 64
_LEAST_SAVED = 128  # steps along the inner axis; fewer do not pay for the two further nodes


def _count_parts(site: Site, elements: int) -> int:
    """Choose the most parts whose results together have at most so many elements; 1 where that does not pay."""
    data, result = site.fixed_shape(site.node.input[0]), site.fixed_shape(site.node.output[0])
    is_scaled = site.get("alpha", 1) != 1 or site.get("beta", 1) != 1
    if not (data and result and all(data) and has_weight_matrix(site)) or is_scaled or site.get("transA"):
        return 1
    inner, part_elements = data[-1], max(math.prod(data[:-1]), _TILE_ROWS) * result[-1]
    most = min(_MOST_PARTS, inner // _SHORTEST_PART, elements // part_elements)
    parts = max((divisor for divisor in range(1, most + 1) if inner % divisor == 0), default=1)
    return parts if inner - inner // parts >= _LEAST_SAVED else 1


def _replacement(patch: Patch, elements: int) -> None:
    site, (data, weight, *_), (output,) = patch.site, patch.site.node.input, patch.site.node.output
    parts, inner = _count_parts(site, elements), site.fixed_shape(data)[-1]
    rows = patch.add("Reshape", data, patch.constant([-1, parts, inner // parts]))
    weight = patch.add("Transpose", weight) if site.get("transB") else weight
    weight = patch.add("Reshape", weight, patch.constant([parts, inner // parts, -1]))
    pieces = patch.add("MatMul", patch.add("Transpose", rows, perm=[1, 0, 2]), weight)
    sizes = site.type_of(output).shape or ()
    shape = patch.constant(sizes if site.graph.is_static else sizes[-1:])
    if not site.graph.is_static:  # a step and a prompt differ in their rows
        shape = patch.add("Concat", add_slice(patch, patch.add("Shape", data), [0], [-1], [0]), shape, axis=0)
    total = patch.add("Reshape", add_sum(patch, pieces, 0), shape)
    if site.has_input(2):
        patch.add("Add", total, site.node.input[2])
    patch.finish()


def rule(name: str, elements: int) -> Rule:
    """Make the rule, for products whose shapes are fixed. The GPU computes about `elements` results at once."""
    text = "Split small matrix products into parts that the GPU computes at once, and add up the parts ({})."
    replacement = partial(_replacement, elements=elements)
    return Rule(name, "MatMul Gemm", replacement, text, lambda site: _count_parts(site, elements) > 1)
