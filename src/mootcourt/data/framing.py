"""Pictures of any size to one shape."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low

import numpy as np
from PIL import Image, ImageOps

from mootcourt.data.readers.section import Pixels


@dataclass(frozen=True, kw_only=True)
class Frame:
    """What it leaves open, the images decide."""

    size: tuple[int, int] | None = None  # height, width
    channels: int | None = None
    max_side: int = 224  # Without a size, larger images are cropped to a square and shrunk to this.
    crop: float | None = 1.0  # the share of each side to keep of the largest central crop; None stretches instead
    resample: int = Image.Resampling.BICUBIC

    @property
    def side(self) -> int:
        return max(self.size) if self.size else self.max_side

    def settled_by(self, images: Sequence[Pixels]) -> "Frame":
        sizes = {(image.shape[0], image.shape[1]) for image in images}
        side = median_low(min(image.shape[:2]) for image in images)
        return replace(
            self,
            size=sizes.pop() if len(sizes) == 1 else (side, side),
            channels=self.channels or max(image.shape[2] for image in images),
        )

    def fit(self, pixels: Pixels) -> Pixels:
        """An image that already has the size is left alone. Grey stays one channel."""
        own = pixels.shape[:2]
        size = self.size or (own if max(own) <= self.max_side else (min(self.max_side, *own),) * 2)
        to_grey = self.channels == 1 and pixels.shape[2] == 3
        if size == own and not to_grey:
            return pixels
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        if size != own:
            picture = self._resized(picture, size[1], size[0])
        return np.atleast_3d(np.asarray(picture.convert("L") if to_grey else picture))

    def _resized(self, picture: Image.Image, width: int, height: int) -> Image.Image:
        if self.crop == 1:
            return ImageOps.fit(picture, (width, height), self.resample)
        if self.crop is None:
            return picture.resize((width, height), self.resample)
        # Hub models resize and then crop. A sliver is cut short first, or that middle step could be vast.
        picture = _middle(picture, *(min(side, 16 * min(picture.size)) for side in picture.size))
        scale = max(width / picture.width, height / picture.height) / self.crop
        whole = int(picture.width * scale + 1e-6), int(picture.height * scale + 1e-6)
        return _middle(picture.resize(whole, self.resample), width, height)


def _middle(picture: Image.Image, width: int, height: int) -> Image.Image:
    left, top = (picture.width - width) // 2, (picture.height - height) // 2
    return picture.crop((left, top, left + width, top + height))
