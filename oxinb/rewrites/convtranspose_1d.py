"""Runs a 1-D ConvTranspose as a 2-D one of height 1."""

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_with_axes

_HEIGHT_AXIS = 2
_FOR_HEIGHT = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    attributes = dict(site.attributes)
    attributes |= {name: [value, attributes[name][-1]] for name, value in _FOR_HEIGHT.items() if attributes.get(name)}
    if pads := attributes.get("pads"):
        attributes["pads"] = [0, pads[0], 0, pads[1]]
    data, weights = (add_with_axes(patch, "Unsqueeze", name, [_HEIGHT_AXIS]) for name in node.input[:2])
    result = patch.add("ConvTranspose", data, weights, *node.input[2:], **attributes)
    add_with_axes(patch, "Squeeze", result, [_HEIGHT_AXIS], node.output[0])


RULE = Rule("convtranspose-1d", "ConvTranspose", _replacement, "Run 1-D ConvTranspose as 2-D ({}).")
