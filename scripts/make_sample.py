"""Rebuild the bundled sample from Debian's dataset-fashion-mnist package.

apt-get install dataset-fashion-mnist && python scripts/make_sample.py
"""

import numpy as np
import torch

from mootcourt.data.dataset import SAMPLE, open_dataset
from mootcourt.data.splits import without_duplicates

SOURCE = "/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz"
CLASSES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
PER_CLASS = 1260
CREDIT = "Fashion-MNIST, by Xiao, Rasul and Vollgraf. Copyright 2017 Zalando SE, MIT licence."

# The images come out in the order of their hashes, so the first of each class are a fair draw.
data = without_duplicates(open_dataset(SOURCE).data)
sample = data[torch.cat([(data.labels == label).nonzero()[:PER_CLASS, 0] for label in range(len(CLASSES))])]
np.savez_compressed(
    SAMPLE, images=sample.images[:, 0].numpy(), labels=sample.labels.byte().numpy(), classes=CLASSES, credit=CREDIT
)
print(f"{SAMPLE.name}: {len(sample):,} images, {SAMPLE.stat().st_size:,} bytes")
