"""A 7×7 transfer matrix beside a loop over torchattacks; and JSMA's peak memory on photographs."""

import os
import resource
import subprocess
import sys
import tempfile

import torch
from common import CIFAR, allow_peers, published_resnet20, seconds

import mootcourt
from mootcourt.data.dataset import list_dataset
from mootcourt.data.framing import Frame
from mootcourt.data.images import to_floats, to_pixels
from mootcourt.models.post_training import quantize

IMAGES, EPS = 300, 2 / 255

JSMA = """
import torch, mootcourt
from mootcourt.models.architectures import build
model = build("resnet18", (3, 224, 224), 10).eval()
images = torch.randint(256, ({count}, 3, 224, 224), dtype=torch.uint8)
with torch.no_grad():
    labels = torch.cat([model(batch / 255).argmax(1) for batch in images.split(2)])
mootcourt.attack(model, (images, labels), "jsma", gamma=0.00005, precision="fp32")
"""


def peer_matrix(models, data):
    allow_peers()
    import torchattacks

    @torch.no_grad()
    def right(model, images, labels):
        return torch.cat([model(batch).argmax(1) for batch in to_floats(images).split(64)]) == labels

    clean, rows = [right(model, data.images, data.labels) for model in models], []
    for source, usable in zip(models, clean, strict=True):
        chosen, attack = usable.nonzero()[:IMAGES, 0], torchattacks.PGD(source, EPS, EPS / 4, 20)
        batches = chosen.split(64)
        crafted = torch.cat([to_pixels(attack(to_floats(data.images[each]), data.labels[each])) for each in batches])
        pairs = [(target, own[chosen]) for target, own in zip(models, clean, strict=True)]
        rows.append(
            [float(right(target, crafted[both], data.labels[chosen][both]).float().mean()) for target, both in pairs]
        )
    return rows


def matrix():
    listing = list_dataset(CIFAR)
    data = listing.load(Frame(), listing.test_rows()[::11]).data
    model = published_resnet20().eval()
    parts = [(8, data.images[::8]), *((bits, data.images[1::8]) for bits in (8, 7, 6, 5, 4))]
    models, found = [model, *(quantize(model, bits, images) for bits, images in parts)], {}

    def ours():
        options = {"attacks": "pgd", "eps": EPS, "images": IMAGES, "matrices_only": True}
        found["mootcourt"] = (
            mootcourt.transfer(models, (data.images, data.labels), **options).attacks["pgd"].adversarial_accuracy
        )

    with tempfile.TemporaryDirectory() as os.environ["MOOTCOURT_CACHE"]:
        times = {"mootcourt": seconds(ours)}
    times["torchattacks"] = seconds(lambda: found.update(torchattacks=peer_matrix(models, data)))
    for name, taken in times.items():
        print(f"{name:13}{taken:6.1f} s  mean adversarial accuracy {torch.tensor(found[name]).mean():.3f}")
    print(f"{times['torchattacks'] / times['mootcourt']:.1f}x")


def memory():
    """The peak is the highest so far, so the counts rise."""
    for count in (1, 16, 48):
        subprocess.run([sys.executable, "-c", JSMA.format(count=count)], check=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        print(f"JSMA on {count} images of 224×224, ResNet-18: {peak:.2f} GB")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("memory", "matrix"):
        {"memory": memory, "matrix": matrix}[name]()
