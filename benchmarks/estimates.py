"""What a study says that it will take, beside what it then takes. Each starts from an empty cache."""

import argparse
import logging
import os
import tempfile
import time

from common import CIFAR, SHARED, published_resnet20

import mootcourt
from mootcourt.engine import estimate
from mootcourt.engine.process import tune_process

STUDIES = {
    "audit": lambda **more: mootcourt.audit(data=CIFAR, preset="standard", schemes="adi,dawn", **more),
    "audit-own": lambda **more: mootcourt.audit(data=CIFAR, source=published_resnet20(), **more),
    "transfer": lambda **more: mootcourt.transfer(
        data=SHARED / "data/mnist", preset="paper", arch="mnist-a", **more, **SHORT
    ),
    "transfer-hub": lambda **more: mootcourt.transfer(
        "hf:microsoft/resnet-50", SHARED / "data/photos", bits=8, attacks="fgsm,pgd", images=20, **more
    ),
}
SHORT = {"epochs": 3, "images": 200, "repeats": 1}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=STUDIES, default=STUDIES)
    tune_process()
    logging.basicConfig(format="  %(message)s")
    estimate.log.setLevel(logging.INFO)
    estimate.LONG = 0
    for name in parser.parse_args().only:
        print(name, flush=True)
        moments = []
        with tempfile.TemporaryDirectory() as os.environ["MOOTCOURT_CACHE"]:
            STUDIES[name](
                progress=lambda done, total, _, moments=moments: total and moments.append(time.perf_counter())
            )
        print(f"  Its jobs took {(moments[-1] - moments[0]) / 60:.1f} min.", flush=True)


if __name__ == "__main__":
    main()
