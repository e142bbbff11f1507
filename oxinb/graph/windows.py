"""Works out how the windows of a convolution or a pooling fit its input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oxinb.graph.site import Site


@dataclass(frozen=True)
class Axis:
    """One spatial axis. `reach` is the kernel's length with its dilation."""

    side: int
    kernel: int
    reach: int
    stride: int
    before: int
    after: int
    output_padding: int

    @property
    def room(self) -> int:
        """How far the window can move."""
        return self.before + self.side + self.after - self.reach

    @property
    def same_padding(self) -> int:
        """The padding that auto_pad=SAME adds. It is negative where the windows stop short of the end."""
        return (self.side - 1) // self.stride * self.stride + self.reach - self.side

    @property
    def has_window_outside(self) -> bool:
        """Whether rounding up starts the last window past the input."""
        return -(-self.room // self.stride) * self.stride >= self.before + self.side


def pads_same(site: Site) -> bool:
    """Whether auto_pad is SAME_UPPER or SAME_LOWER."""
    return str(site.get("auto_pad")).startswith("SAME")


def window_axes(site: Site, sides: Sequence[object]) -> Iterator[Axis]:
    """Yield each spatial axis for an input of these dimensions.

    An unknown side yields several: one for each remainder that the stride can leave.
    """
    kernel = site.get("kernel_shape") or [size if isinstance(size, int) else 1 for size in site.input(1).dims or ()][2:]
    defaults = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
    strides, dilations, pads, added = (
        site.get(name) or [default] * 2 * len(kernel) for name, default in defaults.items()
    )
    first = 1 if site.get("channels_last") else 2
    for at, size in enumerate(kernel):
        reach, side = (size - 1) * dilations[at] + 1, sides[first + at] if sides else None
        for length in [side] if isinstance(side, int) else range(reach, reach + min(strides[at], 64)):
            yield Axis(length, size, reach, strides[at], pads[at], pads[at + len(kernel)], added[at])


def shifts_windows(site: Site, sides: Sequence[object]) -> bool:
    """Whether auto_pad=SAME asks for a negative padding before the input, which would move the first window in."""
    least = -2 if site.get("auto_pad") == "SAME_LOWER" else -1
    return pads_same(site) and any(axis.same_padding < least for axis in window_axes(site, sides))
