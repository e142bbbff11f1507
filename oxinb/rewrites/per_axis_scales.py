"""Applies the per-axis scales of a Quantize or DequantizeLinear in separate nodes. Weights stay integers."""

import numpy as np

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def is_per_axis(site: Site) -> bool:
    return site.rank(1) == 1 and site.input(1).elements != 1 and not site.get("block_size")


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    sizes = np.ones(site.rank(), np.int64)
    sizes[site.get("axis", 1)] = -1
    one, shape = patch.constant(1, numpy_type(site.input(1).element)), patch.constant(sizes)
    scale = patch.add("Reshape", node.input[1], shape)
    zero = ""
    if site.has_input(2) and "int4" in site.input(2).name:  # which DirectML cannot cast
        zero = patch.add("Reshape", patch.add("DequantizeLinear", node.input[2], one), shape)
    elif site.has_input(2):
        zero = patch.add("Reshape", patch.add("Cast", node.input[2], to_=site.input(1).element), shape)
    if node.op_type == "DequantizeLinear":
        levels = patch.add("DequantizeLinear", node.input[0], one)
        patch.add("Mul", patch.add("Sub", levels, zero) if zero else levels, scale, to=node.output[0])
    else:
        levels = patch.add("Round", patch.add("Div", node.input[0], scale))
        no_offset = patch.constant(0, numpy_type(site.output().element))
        patch.add(
            "QuantizeLinear", patch.add("Add", levels, zero) if zero else levels, one, no_offset, to=node.output[0]
        )


RULE = Rule(
    "per-axis-scales",
    "QuantizeLinear DequantizeLinear",
    _replacement,
    "Apply per-axis quantisation scales in a separate Mul or Div ({}).",
    lambda site: is_per_axis(site) and site.rank() and "float8" not in site.input(0).name + site.output().name,
)
