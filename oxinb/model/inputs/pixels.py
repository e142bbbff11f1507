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

_BITS_TAG, _PHOTOMETRIC_TAG, _PLANAR_TAG, _SAMPLE_FORMAT_TAG = 258, 262, 284, 339  # of TIFF
_WHITE_IS_ZERO, _IN_PLANES, _SIGNED = 0, 2, 2  # their values
_LUMA = (0.299, 0.587, 0.114)  # as in Pillow's own conversion
_RESAVE = "Save it as a 16-bit PNG, or its values with numpy.save."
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
            frames, tags = getattr(stored, "n_frames", 1), dict(getattr(stored, "tag_v2", {}))
            bits = tags.get(_BITS_TAG, (8,))
            if bits[0] > 8 and len(bits) > 1 and tags.get(_PLANAR_TAG) == _IN_PLANES:
                raise OxinbError(
                    f"Cannot read the picture '{file}': it has {bits[0]} bits in separate planes. {_RESAVE}"
                )
            deep = _deep_colour(file, stored) or _deep_grey(stored, tags)
            picture, key = _upright(stored), stored.info.get("transparency")
        cuts: tuple[str, ...] = ()
        if frames > 1:
            cuts += (f"Only the first of the {frames:,} frames of {short_name(file)} is fed",)
        if deep:
            return _deep(_keyed(*deep, key), deep[1], mode, file, cuts)
        if bits[0] > 8:
            cuts += (f"Only 8 of the {bits[0]} bits of {short_name(file)} are fed",)
        if picture.has_transparency_data and mode != "RGBA":
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return Pixels(picture.convert(mode).split(), cuts=cuts)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else _why_unread(file)
        raise OxinbError(f"Cannot read the picture '{file}': {cause}") from error


def _why_unread(file: Path) -> str:
    """Going by its first bytes, since phones also save HEIC under the name of a JPEG."""
    with file.open("rb") as stream:
        start = stream.read(12)
    if start[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        return "it is HEIC, which oxinb does not read. Convert it to PNG or JPEG."
    if start[:4] in (b"II*\0", b"MM\0*"):
        return f"it is damaged, or a kind of TIFF that oxinb does not read, such as colour in floats. {_RESAVE}"
    return "it is not a picture, or it is damaged or too large."


def _upright(stored: "Image") -> "Image":
    from PIL import ImageOps

    picture = ImageOps.exif_transpose(stored)
    assert picture
    return picture


def _deep_grey(stored: "Image", tags: dict[int, Any]) -> tuple[Array, int] | None:
    """The values of a grey file of floats, signed integers or more than 8 bits, and its white. None for any other."""
    is_signed = _SIGNED in tags.get(_SAMPLE_FORMAT_TAG, ())
    if stored.mode[0] not in "IF" and not (is_signed and stored.mode == "L"):
        return None
    white = 1 if stored.mode == "F" else int(2 ** (tags.get(_BITS_TAG, (16,))[0] - is_signed) - 1)
    values = np.atleast_3d(np.asarray(_upright(stored)))
    values = (values.view(np.int8) if stored.mode == "L" else values).astype(float)
    if white == 2**32 - 1:
        values = values % 2**32  # Pillow holds them as signed
    return white - values if tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO else values, white


def _deep_colour(file: Path, stored: "Image") -> tuple[Array, int] | None:
    """The values of a file with several channels of 16 bits, and its white. None for any other.

    Pillow keeps only their high bytes. Told another layout, it gives the low ones.
    """
    tiles: list[Any] = getattr(stored, "tile", [])
    if not tiles:
        return None
    codec, args = tiles[0][0], tiles[0][3]
    layout, *rest = args if isinstance(args, tuple) and args else (args,)
    if codec == "ppm" and layout == "RGB" and rest[-1] > 255:
        return _read_as(file, "raw", "RGB;16B") * 256 + _read_as(file, "raw", "RGB;16L"), rest[-1]
    if layout == "LA;16B":
        pairs = _read_as(file, codec, "RGBA")
        return (pairs[..., ::2] * 256 + pairs[..., 1::2])[..., [0, 0, 0, 1]], 2**16 - 1
    if not (found := _DEEP_COLOUR.fullmatch(str(layout))):
        return None
    order = sys.byteorder[0].upper() if found[2] == "N" else found[2]
    low = _read_as(file, codec, found[1] + ("L" if order == "B" else "B"))
    return np.asarray(_upright(stored)) * 256.0 + low, 2**16 - 1


def _read_as(file: Path, codec: str, layout: str) -> Array:
    """The upright picture that Pillow makes of the file when told this decoder and this layout of a pixel."""
    from PIL import Image

    with Image.open(file) as stored:
        tiles: list[Any] = []
        for own, extents, offset, args in stored.tile:
            rest = args[1:] if own == codec and isinstance(args, tuple) else ()
            tiles.append(_Tile(codec, extents, offset, (layout, *rest)))
        stored.tile = tiles
        return np.asarray(_upright(stored), float)


def _keyed(values: Array, white: int, key: Any) -> Array:
    """With an alpha channel, if the file names one colour as transparent."""
    if key is None:
        return values
    alpha = (values != key).any(-1) * white
    return np.dstack([np.broadcast_to(values, (*alpha.shape, 3)), alpha])


def _deep(values: Array, white: int, mode: str, file: Path, cuts: tuple[str, ...]) -> Pixels:
    """From [height, width, channels] values, with 1, 3 or 4 channels."""
    from PIL import Image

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
