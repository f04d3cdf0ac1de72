"""Input gradients of ResNet-20 on CIFAR-10: mootcourt beside ART, Foolbox and torchattacks, in one process."""

import argparse
import statistics
import time

import eagerpy
import foolbox
import torch
from art.estimators.classification import PyTorchClassifier
from common import SHARED, allow_peers, published_resnet20, seconds
from torch.nn import functional

import mootcourt
from mootcourt.data.dataset import open_dataset
from mootcourt.data.images import to_floats

FLOP_PER_IMAGE = 163e6  # forward and back to the input


def peers():
    """Each takes one batch and its labels, and has a model of its own."""
    allow_peers()
    import torchattacks

    art = PyTorchClassifier(published_resnet20(), torch.nn.CrossEntropyLoss(), (3, 32, 32), 10, device_type="cpu")
    fool = foolbox.PyTorchModel(published_resnet20(), bounds=(0, 1), device="cpu")

    def foolbox_gradient(images, labels):
        labels = eagerpy.astensor(labels)
        return eagerpy.value_and_grad(lambda x: eagerpy.crossentropy(fool(x), labels).sum(), eagerpy.astensor(images))

    return {
        "ART": lambda images, labels: art.loss_gradient(images.numpy(), functional.one_hot(labels, 10).numpy()),
        "Foolbox": foolbox_gradient,
        "torchattacks": torchattacks.FGSM(published_resnet20()),  # one gradient and a sign; it has no bare gradient
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    data = open_dataset(SHARED / "data/cifar10-jpeg/test-00000-of-00001.parquet").data
    data = data.sample(options.images, torch.Generator().manual_seed(0))
    images, labels, model = to_floats(data.images), data.labels, published_resnet20()

    def batched(work, size):
        return lambda: [work(*batch) for batch in zip(images.split(size), labels.split(size), strict=True)]

    entrants = {}
    for name, work in peers().items():
        size = min((16, 32, 64, 128, 256), key=lambda size: min(seconds(batched(work, size)) for _ in range(2)))
        entrants[f"{name}, batches of {size}"] = batched(work, size)
    started = time.perf_counter()
    fast = mootcourt.accelerate(model, images, device="cpu", precision=options.precision)
    print(f"{fast.engine}, chosen in {time.perf_counter() - started:.1f} s")
    entrants["mootcourt"] = lambda: fast.cross_entropy_gradient(images, labels)

    rounds = [{name: len(images) / seconds(work) for name, work in entrants.items()} for _ in range(options.rounds)]
    rates = {name: statistics.median(each[name] for each in rounds) for name in entrants}
    for name, rate in rates.items():
        spread = [each[name] for each in rounds]
        print(
            f"{name:30}{rate:7.0f} images/s ({min(spread):.0f} to {max(spread):.0f}){rates['mootcourt'] / rate:7.2f}x"
        )

    matrix = torch.randn(2048, 2048).to(fast.engine.dtype)
    limit = 2 * 2048**3 / min(seconds(lambda: matrix @ matrix) for _ in range(8)) / FLOP_PER_IMAGE
    print(f"matrix-multiply limit: {limit:.0f} images/s; reached {rates['mootcourt'] / limit:.0%}")

    exact = mootcourt.accelerate(model, images, device="cpu", precision="fp32").cross_entropy_gradient(images, labels)
    ours = entrants["mootcourt"]()
    cosine = functional.cosine_similarity(*(functional.normalize(g.flatten(1), eps=1e-30) for g in (ours, exact)))
    print(f"median cosine with the fp32 gradient: {cosine.median():.3f}")
    with torch.no_grad():
        for name, slope in {"no attack": 0 * exact, "FGSM from fp32": exact, "FGSM from ours": ours}.items():
            right = model((images + slope.sign() / 255).clamp(0, 1)).argmax(1) == labels
            print(f"accuracy at 1/255, {name}: {right.float().mean():.1%}")


if __name__ == "__main__":
    main()
