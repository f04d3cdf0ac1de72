"""Encoded pictures to upright 8-bit grey or RGB pixels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mootcourt.data.readers.section import Pixels
from mootcourt.errors import reading

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
# Naming the formats keeps out those that Pillow hands to another program, such as EPS.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
# These count as pictures so that they fail, and do not vanish from a data set.
_UNSUPPORTED = (".heic", ".heif", ".jxl", ".jp2", ".dcm")


def is_named(name: str) -> bool:
    return name.lower().endswith((*SUFFIXES, *_UNSUPPORTED))


def from_files(paths: Sequence[Path]) -> Callable[[Sequence[int], int], Iterator[Pixels]]:
    def read(rows: Sequence[int], side: int) -> Iterator[Pixels]:
        for row in rows:
            with reading(paths[row]):
                yield decode(paths[row], side)

    return read


def decode(file: Path | IO[bytes], side: int) -> Pixels:
    with warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            picture = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise ValueError("it is not a picture in a known format") from None
    with picture:
        picture.draft(None, (2 * side, 2 * side))  # Large JPEGs decode several times faster at a fraction.
        ImageOps.exif_transpose(picture, in_place=True)
        return np.atleast_3d(np.asarray(_eight_bit(picture)))


def _eight_bit(picture: Image.Image) -> Image.Image:
    if picture.mode == "F":
        raise ValueError("its pixels are floating point, with no stated range; save it with 8 or 16 bits")
    if picture.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values and does not scale them.
        return Image.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)
