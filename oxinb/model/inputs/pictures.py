"""Pictures as inputs, in the layout and size that the model takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.values import Array, Shape, ValueType, numpy_type
from oxinb.model.inputs.formats import Format, Value, files_of, short_name
from oxinb.model.inputs.pixels import read_pixels
from oxinb.model.io.limits import check_input_bytes
from oxinb.paths import PathLike, note_read, user_path
from oxinb.wording import count

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LONGEST_SIDE = 1024


@dataclass(frozen=True)
class Pictures:
    """A picture or a folder of them, as an input's value. Each picture is one set of inputs.

    It takes the place of the model's preprocessor_config.json.
    Floats are fed as (pixel / 255 - mean) / std, by channel in the `order` that is fed, "rgb" or "bgr".
    A mean or std above 1 is in pixel values instead: (pixel - mean) / std. Integers are fed the pixels as they are.
    A deeper file is first scaled so that its type's white is 255, without rounding: 65,535 for 16 bits, 1 for floats.
    """

    path: PathLike
    _: KW_ONLY
    mean: float | Sequence[float] = 0
    std: float | Sequence[float] = 1
    order: str = "rgb"

    def __post_init__(self) -> None:
        if str(self.order).lower() not in ("rgb", "bgr"):
            raise OxinbError(f"order is 'rgb' or 'bgr', not {self.order!r}.")
        try:
            usable = np.isfinite([*np.ravel(self.mean), *np.ravel(self.std)]).all() and np.ravel(self.std).min() > 0
        except (TypeError, ValueError):
            usable = False
        if not usable:
            raise OxinbError("mean and std are numbers, or one for each channel, and std is above 0.")


def takes_pictures(declared: ValueType, shape: Shape) -> bool:
    is_numbers = declared.name.startswith(("float", "uint8", "int32", "int64"))
    return is_numbers and len(shape) in (3, 4) and (shape[-3] in MODES or shape[-1] in MODES)


def channel_axis(shape: Shape) -> int:
    return -3 if shape[-3] in MODES else -1


def read_pictures(
    pictures: Pictures, name: str, declared: ValueType, shape: Shape, free: Sequence[int], stride: int
) -> Iterator[Value]:
    """One at a time. `shape` is the one planned; its `free` axes follow the first picture."""
    files, cuts = files_of(user_path(pictures.path), Format.PICTURE)
    if not takes_pictures(declared, shape):
        raise OxinbError(f"Input '{name}' is {declared.name} {declared.shape_text}, which is not a picture's form.")
    note_read(*files)
    channels, batch = channel_axis(shape), shape[:-3]
    sides, mode = [at % len(shape) for at in ((-2, -1) if channels == -3 else (-3, -2))], MODES[shape[channels]]
    is_swapped = pictures.order.lower() == "bgr" and mode != "L"
    colours = "grey" if mode == "L" else mode.replace("RGB", "BGR" if is_swapped else "RGB")
    layout = f"{colours}, channels {'first' if channels == -3 else 'last'}"
    among = f", of {count(len(files), 'picture')}" if len(files) > 1 else ""
    size = [0 if at in free else shape[at] for at in sides]
    for file in files:
        picture = read_pixels(file, mode)
        height, width = size = _size(picture.planes[0].size[::-1], size, stride)
        check_input_bytes(math.prod(batch) * height * width * len(mode) * 4)
        pixels = picture.resized(width, height)[..., [2, 1, 0, 3][: len(mode)] if is_swapped else slice(None)]
        is_float = "float" in declared.name
        values, scaling = _scaled(pixels, pictures) if is_float else (pixels.round().clip(0, 255), "0 to 255")
        beyond = (
            ()
            if is_float or (abs(values - pixels) < 1).all()
            else (f"Values of {short_name(file)} below black or above white are clipped",)
        )
        values = np.moveaxis(values, -1, channels).astype(numpy_type(declared.element))
        how = ", ".join(
            filter(None, (short_name(file) + among, f"at {width}x{height}", layout, scaling, picture.depth))
        )
        yield Value(np.broadcast_to(values, (*batch, *values.shape)).copy(), how, cuts + picture.cuts + beyond)


def _size(own: Sequence[int], fixed: Sequence[int], stride: int) -> list[int]:
    """A side that is not `fixed` keeps the picture's proportions, in whole strides."""
    factors = [size / side for size, side in zip(fixed, own, strict=True) if size]
    factor = factors[0] if factors else min(1, _LONGEST_SIDE / max(own))
    return [size or max(1, round(side * factor / stride)) * stride for size, side in zip(fixed, own, strict=True)]


def _scaled(pixels: Array, pictures: Pictures) -> tuple[Array, str]:
    mean, std = (np.ravel(each).astype(float) for each in (pictures.mean, pictures.std))
    if not {mean.size, std.size} <= {1, pixels.shape[-1]}:
        raise OxinbError(f"The model takes {count(pixels.shape[-1], 'channel')}, which mean and std do not match.")
    top = 255 if max(mean.max(), std.max()) > 1 else 1
    words = (", ".join(f"{number:.4g}" for number in each) for each in (mean, std))
    changed = ", less ({}) and over ({})".format(*words) if mean.any() or (std != 1).any() else ""
    return (pixels * (top / 255) - mean) / std, f"0 to {top}{changed}"
