"""What the benchmarks share."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import MagicMock

import torch

from mootcourt.models.architectures import build
from mootcourt.models.kernels import QuickKernels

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
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def multiply_rate(dtype, device="cpu"):
    """The machine's limit, in operations a second."""
    matrix = torch.randn(2048, 2048).to(device, dtype)

    def through_onednn():
        with QuickKernels():
            torch.nn.functional.linear(matrix, matrix)

    return 2 * 2048**3 / min(seconds(way) for way in (lambda: matrix @ matrix, through_onednn) for _ in range(8))


def measure(command, environment):
    """Wall seconds, the peak of memory over all of its processes in GB, and its exit code."""
    import psutil

    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([*map(str, command)], env=environment, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(min(0.2, 0.01 + (time.perf_counter() - started) / 20))
        log.seek(0)
        if process.returncode not in (0, 3):  # An inconclusive verdict is work done too.
            sys.exit(f"{command} failed:\n{log.read().decode()[-2000:]}")
        return time.perf_counter() - started, peak / 1e9, process.returncode
