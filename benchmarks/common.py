"""What the benchmarks share."""

import sys
import time
from pathlib import Path
from unittest.mock import MagicMock

import torch

from mootcourt.models.architectures import build

SHARED = Path(__file__).parents[2] / "shared"
CIFAR = SHARED / "data/cifar10-jpeg"

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for its model zoo and its servers


def allow_peers():
    """torchattacks and adv-lib import these for features that are not timed here."""
    sys.modules.update(dict.fromkeys(["torchvision", "torchvision.transforms", "visdom"], MagicMock()))


def published_resnet20():
    model = build("resnet20", (3, 32, 32), 10)
    saved = torch.load(SHARED / "models/resnet20-12fca82f.th", map_location="cpu", weights_only=True)["state_dict"]
    scale = [torch.tensor(values).view(3, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    names = [name for name in model.state_dict() if not name.endswith("num_batches_tracked")]
    model.load_state_dict(dict(zip(names, [*scale, *saved.values()], strict=True)), strict=False)
    return model


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
