"""Pictures as inputs, in the layout and size that the model takes."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.values import Array, Shape, ValueType, numpy_type
from oxinb.model.io.limits import MOST_SETS, check_input_bytes
from oxinb.paths import PathLike, note_read, user_path
from oxinb.wording import count, shorten

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LONGEST_SIDE = 1024


@dataclass(frozen=True)
class Pictures:
    """A picture or a folder of them, as an input's value. Each picture is one set of inputs.

    Floats are fed as (pixel / 255 - mean) / std, by channel in the `order` that is fed, "rgb" or "bgr".
    A mean or std above 1 is in pixel values instead: (pixel - mean) / std. Integers are fed the pixels as they are.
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


def picture_files(path: Path) -> list[Path]:
    """Those of a folder, less the hidden ones that macOS leaves there."""
    files = (each for each in path.iterdir() if each.suffix.lower() in SUFFIXES and not each.name.startswith("."))
    return sorted(files)


def read_pictures(
    pictures: Pictures, name: str, declared: ValueType, shape: Shape, free: Sequence[int], stride: int
) -> list[tuple[Array, str]]:
    """Each with what was done to it. `shape` is the one planned; its `free` axes follow the first picture."""
    from PIL.Image import Resampling

    channels = next((at for at in (-3, -1) if len(shape) >= 3 and shape[at] in _MODES), None)
    if len(shape) not in (3, 4) or channels is None or not declared.name.startswith(("float", "uint8", "int32")):
        raise OxinbError(f"Input '{name}' is {declared.name} {declared.shape_text}, which is not a picture's form.")
    path = user_path(pictures.path)
    if not (files := picture_files(path) if path.is_dir() else [path]):
        raise OxinbError(f"The folder '{path}' holds no pictures.")
    note_read(*files)
    sides, mode = [at % len(shape) for at in ((-2, -1) if channels == -3 else (-3, -2))], _MODES[shape[channels]]
    height, width = _size(_opened(files[0], mode).size[::-1], [0 if at in free else shape[at] for at in sides], stride)
    used, batch, found = files[:MOST_SETS], shape[:-3], []
    check_input_bytes(len(used) * math.prod(batch) * height * width * len(mode) * 4)
    for file in used:
        pixels = np.atleast_3d(np.asarray(_opened(file, mode).resize((width, height), Resampling.BILINEAR)))
        if is_swapped := pictures.order.lower() == "bgr" and mode != "L":
            pixels = pixels[..., [2, 1, 0, 3][: len(mode)]]
        values, scaling = _scaled(pixels, pictures) if "float" in declared.name else (pixels, "0 to 255")
        values = np.moveaxis(values, -1, channels).astype(numpy_type(declared.element))
        which = (
            f"'{shorten(file.name, 40)}'"
            + f", of {'the first ' * (used != files)}{count(len(used), 'picture')}" * (len(used) > 1)
        )
        colours = "grey" if mode == "L" else mode.replace("RGB", "BGR" if is_swapped else "RGB")
        how = f"{which}, at {width}x{height}, {colours}, channels {'first' if channels == -3 else 'last'}, {scaling}"
        found.append((np.broadcast_to(values, (*batch, *values.shape)).copy(), how))
    return found


def _opened(file: Path, mode: str) -> "Image":
    """Upright, as a viewer shows it, and on white where it is transparent."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as stored:
            picture = ImageOps.exif_transpose(stored)
        assert picture
        if picture.mode[0] in "IF":  # deeper than 8 bits, which converting would clip
            most = (values := np.asarray(picture)).max()
            top = next((each for each in (1, 255, 65535) if most <= each), most)
            picture = Image.fromarray((values / top * 255).clip(0).round().astype(np.uint8))
        if picture.has_transparency_data and mode != "RGBA":
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture.convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is not a picture, or it is damaged or too large"
        raise OxinbError(f"Cannot read the picture '{file}': {cause}.") from error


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
