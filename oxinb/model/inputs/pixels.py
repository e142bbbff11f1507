"""Decodes a picture file, at the depth that it has."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.values import Array
from oxinb.model.inputs.formats import short_name
from oxinb.wording import count

if TYPE_CHECKING:
    from PIL.Image import Image

_BITS_TAG, _SAMPLE_FORMAT_TAG, _SIGNED = 258, 339, 2  # of TIFF
_LUMA = (0.299, 0.587, 0.114)  # as in Pillow's own conversion
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


@dataclass(frozen=True)
class Pixels:
    """An upright picture as one image for each channel, in which `white` is full brightness.

    `depth` describes a file of more than 8 bits, and each of `cuts` something in it that is not fed.
    """

    planes: Sequence["Image"]
    white: float = 255
    depth: str = ""
    cuts: tuple[str, ...] = ()

    def resized(self, width: int, height: int) -> Array:
        """As [height, width, channels], with 255 for white."""
        from PIL.Image import Resampling

        planes = [np.asarray(each.resize((width, height), Resampling.BILINEAR)) for each in self.planes]
        return np.asarray(np.stack(planes, -1).astype(float) * 255 / self.white)


class _Tile(NamedTuple):
    """What Pillow's decoders are told about a part of a file."""

    codec_name: str
    extents: Any
    offset: int
    args: Any


def read_pixels(file: Path, mode: str) -> Pixels:
    """In the `mode` "L", "RGB" or "RGBA". Without an alpha channel, what is transparent is on white."""
    from PIL import Image

    try:
        with Image.open(file) as stored:
            frames, white, low = getattr(stored, "n_frames", 1), _white(stored), _low_bytes(file)
            picture = _upright(stored)
        cuts = (f"Only the first of the {frames:,} frames of {short_name(file)} is fed",) if frames > 1 else ()
        if low is not None:
            return _deep(np.asarray(picture) * 256.0 + low, 2**16 - 1, mode, file, cuts)
        if white:
            return _deep(np.atleast_3d(np.asarray(picture, float)), white, mode, file, cuts)
        if picture.has_transparency_data and mode != "RGBA":
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return Pixels(picture.convert(mode).split(), cuts=cuts)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is not a picture, or it is damaged or too large"
        raise OxinbError(f"Cannot read the picture '{file}': {cause}.") from error


def _upright(stored: "Image") -> "Image":
    from PIL import ImageOps

    picture = ImageOps.exif_transpose(stored)
    assert picture
    return picture


def _white(stored: "Image") -> int | None:
    """The largest value of a deep grey file's type, or 1 for floats. None for any other picture."""
    if stored.mode[0] != "I":
        return 1 if stored.mode == "F" else None
    tags = getattr(stored, "tag_v2", {})
    bits, is_signed = tags.get(_BITS_TAG, (16,))[0], _SIGNED in tags.get(_SAMPLE_FORMAT_TAG, ())
    return int(2 ** (bits - is_signed) - 1)


def _low_bytes(file: Path) -> Array | None:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it gives the low one."""
    from PIL import Image

    def swapped(found: re.Match[str]) -> str:
        order = sys.byteorder[0].upper() if found[2] == "N" else found[2]
        return found[1] + ("L" if order == "B" else "B")

    with Image.open(file) as stored:
        tiles: list[Any] = []
        for codec, extents, offset, args in stored.tile:
            layout, *rest = args if isinstance(args, tuple) and args else (args,)
            if not (found := _DEEP_COLOUR.fullmatch(str(layout))):
                return None
            tiles.append(_Tile(codec, extents, offset, (swapped(found), *rest)))
        stored.tile = tiles
        return np.asarray(_upright(stored)) if tiles else None


def _deep(values: Array, white: int, mode: str, file: Path, cuts: tuple[str, ...]) -> Pixels:
    """From [height, width, channels] values, with 1, 3 or 4 channels."""
    from PIL import Image

    if white == 2**32 - 1:
        values = values % 2**32  # Pillow holds them as signed
    if holes := int((~np.isfinite(values)).sum()):
        cuts += (f"In {short_name(file)}, 0 is fed for {count(holes, 'pixel')} of NaN or infinity",)
        values = np.where(np.isfinite(values), values, 0)
    colour, alpha = values[..., :3], values[..., 3:] if values.shape[2] > 3 else np.full_like(values[..., :1], white)
    if mode != "RGBA" and values.shape[2] > 3:
        colour = colour * (alpha / white) + (white - alpha)
    channels = list(np.moveaxis(colour, -1, 0))
    if mode == "L":
        channels = [colour @ _LUMA] if channels[1:] else channels
    else:
        channels = [*(channels if channels[1:] else channels * 3), alpha[..., 0]][: len(mode)]
    depth = "from floats, with 1 as white" if white == 1 else f"from integers, with {white:,} as white"
    return Pixels([Image.fromarray(each.astype(np.float32)) for each in channels], white, depth, cuts)
