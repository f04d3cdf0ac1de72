"""Encoded pictures to upright 8-bit grey or RGB pixels."""

import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mootcourt.data.readers.section import Pixels

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Naming the formats keeps out those that Pillow hands to another program, such as EPS.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


def decode(file: Path | IO[bytes], max_side: int) -> Pixels:
    with warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            picture = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise ValueError("it is not a picture in a known format") from None
    with picture:
        picture.draft(None, (2 * max_side, 2 * max_side))  # Large JPEGs decode several times faster at a fraction.
        ImageOps.exif_transpose(picture, in_place=True)
        return within(np.atleast_3d(np.asarray(_eight_bit(picture))), max_side)


def _eight_bit(picture: Image.Image) -> Image.Image:
    if picture.mode == "F":
        raise ValueError("its pixels are floating point, with no stated range; save it with 8 or 16 bits")
    if picture.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values and does not scale them.
        return Image.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def within(pixels: Pixels, max_side: int) -> Pixels:
    height, width, _ = pixels.shape
    return pixels if max(height, width) <= max_side else square(pixels, min(max_side, height, width))


def square(pixels: Pixels, side: int) -> Pixels:
    """The central square, resized."""
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.asarray(ImageOps.fit(picture, (side, side))))
