"""Writes the negative pads of a Pad as a Slice, so that the Pad only adds."""

from onnx import TensorProto

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import END, FIRST_OPSET_WITH_PADS_INPUT, Indices, add_slice


def _split_stored(pads: list[int]) -> tuple[Indices, Indices, Indices]:
    """Split constant pads into the pads that add, and the starts and ends that crop."""
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    added = [max(pad, 0) for pad in pads]
    return added if any(added) else [], [max(-pad, 0) for pad in before], [min(pad, 0) or END for pad in after]


def _split_computed(patch: Patch, pads: str, axes: int) -> tuple[Indices, Indices, Indices]:
    """Split computed pads likewise, in nodes that the runtime folds. PyTorch computes even constant pads."""
    zero = patch.constant([0])
    crops = patch.add("Less", pads, zero)
    added = patch.add("Where", crops, zero, pads)
    starts = add_slice(patch, patch.add("Sub", added, pads), [0], [axes], [0])
    ends = add_slice(patch, patch.add("Where", crops, pads, patch.constant([END])), [axes], [END], [0])
    return added, starts, ends


def _add_pad(patch: Patch, data: str, added: Indices, to: str = "") -> str:
    site = patch.site
    if site.opset < FIRST_OPSET_WITH_PADS_INPUT:
        return patch.add("Pad", data, to=to, **site.attributes | {"pads": added})
    pads = added if isinstance(added, str) else patch.constant(added)
    return patch.add("Pad", data, pads, *site.node.input[2:], to=to, **site.attributes)


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    pads = site.constant(1) if site.has_input(1) else site.get("pads", [])
    length = (len(pads) or site.input(1).elements or 0) // 2 or (0 if site.has_input(3) else site.rank())
    if not length or min(pads, default=-1) >= 0:
        return
    added, starts, ends = _split_stored(pads) if pads else _split_computed(patch, node.input[1], length)
    axes: Indices = list(range(length))
    if site.has_input(3):
        axes = site.constant(3) or patch.add("Cast", node.input[3], to_=TensorProto.INT64)
    data, output = node.input[0], node.output[0]
    if not added:
        add_slice(patch, data, starts, ends, axes, output)
    elif site.get("mode", "constant") == "constant":  # a crop may reach into what the other side adds
        add_slice(patch, _add_pad(patch, data, added), starts, ends, axes, output)
    else:  # the runtime reflects, wraps or repeats what is left after the crop
        _add_pad(patch, add_slice(patch, data, starts, ends, axes), added, output)


RULE = Rule("negative-pads", "Pad", _replacement, "Crop with Slice instead of negative pads ({}).")
