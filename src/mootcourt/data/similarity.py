"""How alike two images look."""

import torch
from torch import Tensor
from torch.nn import functional

_WINDOW = 7


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """Structural similarity (Wang et al., 2004) of each pair of images in [0,1], over uniform 7×7 windows."""
    moments = torch.cat([first, second, first * first, second * second, first * second], 1)
    rows = functional.avg_pool2d(moments, (_WINDOW, 1), 1)
    a, b, aa, bb, ab = functional.avg_pool2d(rows, (1, _WINDOW), 1).chunk(5, 1)
    luminance = (2 * a * b + 0.01**2) / (a * a + b * b + 0.01**2)
    structure = (2 * (ab - a * b) + 0.03**2) / (aa - a * a + bb - b * b + 0.03**2)
    return (luminance * structure).mean((1, 2, 3))
