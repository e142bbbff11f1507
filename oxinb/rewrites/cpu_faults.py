"""Rewrites of nodes that the CPU gets wrong. Keeping such a node on the CPU would be no cure."""

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_slice


def _real_transforms(patch: Patch) -> None:
    """That of a + ib is A + iB. The padding keeps it right where a dynamic signal is fed as a real one."""
    site, node = patch.site, patch.site.node
    signal = patch.add("Pad", node.input[0], patch.constant([0, 0, 0, 0, 0, 1]))
    real, imaginary = (
        patch.add("STFT", add_slice(patch, signal, [at], [at + 1], [2]), *node.input[1:], **site.attributes)
        for at in (0, 1)
    )
    swapped = patch.add("Gather", imaginary, patch.constant([1, 0]), axis=3)
    times_i = patch.add("Mul", swapped, patch.constant([-1, 1], numpy_type(site.input(0).element)))
    patch.add("Add", real, times_i, to=node.output[0])


def _at_least_one(patch: Patch) -> None:
    lengths = patch.site.node.input[1]
    is_zero = patch.add("Equal", lengths, patch.constant(0))
    raised = patch.add("Add", lengths, patch.add("Cast", is_zero, to_=patch.site.input(1).element))
    patch.keep().input[1] = raised


def _may_have_length_zero(site: Site) -> bool:
    has_steps = (site.input(0).dims or (1, 1))[site.get("time_axis")] != 0
    return has_steps and 0 in (site.constant(1) or [0])


def _axes(site: Site) -> list[int]:
    return site.constant(1) or list(site.get("axes", ()))


def _from_the_front(patch: Patch) -> None:
    axes = [each % patch.site.rank() for each in _axes(patch.site)]
    if patch.site.has_input(1):
        stored = patch.constant(axes)
        patch.keep().input[1] = stored
    else:
        patch.keep(axes=axes)


def _reduces_nothing_from_the_end(site: Site) -> bool:
    is_empty = 0 in (site.input(0).dims or ())
    return site.key.startswith("Reduce") and is_empty and any(each < 0 for each in _axes(site))


REAL_STFT = Rule(
    "real-stft",
    "STFT",
    _real_transforms,
    "Transform a complex signal as two real ones ({}): the CPU's STFT reads the wrong samples after the first frame.",
    lambda site: (site.input(0).dims or ())[2:] == (2,),
)
RULES = (
    REAL_STFT,
    Rule(
        "no-zero-length",
        "ReverseSequence",
        _at_least_one,
        "Take a length of 0 as 1, which reverses nothing either ({}): the CPU leaves such a sequence unwritten.",
        _may_have_length_zero,
    ),
    Rule(
        "positive-axes",
        "",
        _from_the_front,
        "Count a reduction's axes from the front ({}): the CPU ignores a negative axis of an empty tensor.",
        _reduces_nothing_from_the_end,
    ),
)
