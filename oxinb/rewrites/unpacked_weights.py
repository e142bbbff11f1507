"""Writes MatMulNBits as a MatMul of floats, because DirectML dequantises packed weights again on every call."""

import numpy as np
from onnx import TensorProto

from oxinb.graph.site import Site
from oxinb.graph.values import Array
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule

_WEIGHTS, _SCALES, _ZEROS, _GROUPS, _BIAS = range(1, 6)


def _is_supported(site: Site) -> bool:
    """Whether it has stored weights of 4 or 8 bits, integer zero points or none, and no g_idx."""
    stored = [site.graph.stored.get(name) for name in site.node.input[_WEIGHTS:_GROUPS] if name]
    are_stored = all(stored) and all(tensor and tensor.data_type == TensorProto.UINT8 for tensor in stored[2:])
    return are_stored and site.get("bits", 4) in (4, 8) and not site.has_input(_GROUPS)


def _unpack(site: Site, at: int) -> Array:
    """Read a packed input as integers, with a row for each column of the product. A byte's low half comes first."""
    packed = site.graph.read(site.graph.stored[site.node.input[at]]).reshape(site.get("N"), -1)
    return packed if site.get("bits", 4) == 8 else np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    scales = site.graph.read(site.graph.stored[node.input[_SCALES]]).reshape(site.get("N"), -1, 1)
    blocks = _unpack(site, _WEIGHTS).reshape(*scales.shape[:2], -1).astype(np.float32)
    middle = 2 ** (site.get("bits", 4) - 1)
    blocks -= _unpack(site, _ZEROS)[:, : scales.shape[1], None] if site.has_input(_ZEROS) else middle
    weights = (blocks * scales.astype(np.float32)).reshape(len(scales), -1)[:, : site.get("K")]
    product = patch.add("MatMul", node.input[0], patch.constant(weights.astype(scales.dtype).T, scales.dtype))
    if site.has_input(_BIAS):
        patch.add("Add", product, node.input[_BIAS])
    patch.finish()


RULE = Rule(
    "unpacked-weights",
    "com.microsoft.MatMulNBits",
    _replacement,
    "Store the quantised weights as floats, which takes more memory ({}).",
    _is_supported,
)
