"""Input gradients of ResNet-20 on CIFAR-10: mootcourt beside ART, Foolbox and torchattacks, in one process."""

import argparse
import statistics
import time

import eagerpy
import foolbox
import torch
from art.estimators.classification import PyTorchClassifier
from common import SHARED, allow_peers, multiply_rate, published_resnet20, seconds
from torch.nn import functional

import mootcourt
from mootcourt.data.dataset import open_dataset
from mootcourt.data.images import to_floats

FLOP_PER_IMAGE = 163e6  # forward and back to the input


def peers(device):
    """Each takes one batch and its labels, and has a model of its own."""
    allow_peers()
    import torchattacks

    art = PyTorchClassifier(
        published_resnet20(),
        torch.nn.CrossEntropyLoss(),
        (3, 32, 32),
        10,
        device_type="cpu" if device == "cpu" else "gpu",
    )
    fool = foolbox.PyTorchModel(published_resnet20(), bounds=(0, 1), device=device)

    def foolbox_gradient(images, labels):
        images, labels = images.to(device), eagerpy.astensor(labels.to(device))
        return eagerpy.value_and_grad(lambda x: eagerpy.crossentropy(fool(x), labels).sum(), eagerpy.astensor(images))

    return {
        "ART": lambda images, labels: art.loss_gradient(images.numpy(), functional.one_hot(labels, 10).numpy()),
        "Foolbox": foolbox_gradient,
        "torchattacks": torchattacks.FGSM(
            published_resnet20().to(device)
        ),  # one gradient and a sign; it has no bare gradient
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    data = open_dataset(SHARED / "data/cifar10-jpeg/test-00000-of-00001.parquet").data
    data = data.sample(options.images, torch.Generator().manual_seed(0))
    images, labels, model = to_floats(data.images), data.labels, published_resnet20()

    def batched(work, size):
        return lambda: [work(*batch) for batch in zip(images.split(size), labels.split(size), strict=True)]

    entrants, sizes = {}, (16, 32, 64, 128, 256) if options.device == "cpu" else (256, 1024, 4096)
    for name, work in peers(options.device).items():
        size = min(sizes, key=lambda size: min(seconds(batched(work, size)) for _ in range(2)))
        entrants[f"{name}, batches of {size}"] = batched(work, size)
    started = time.perf_counter()
    fast = mootcourt.accelerate(model, images, device=options.device, precision=options.precision)
    print(f"{fast.engine}, chosen in {time.perf_counter() - started:.1f} s")
    entrants["mootcourt"] = lambda: fast.cross_entropy_gradient(images, labels)

    rounds = [{name: len(images) / seconds(work) for name, work in entrants.items()} for _ in range(options.rounds)]
    rates = {name: statistics.median(each[name] for each in rounds) for name in entrants}
    for name, rate in rates.items():
        spread = [each[name] for each in rounds]
        print(
            f"{name:30}{rate:7.0f} images/s ({min(spread):.0f} to {max(spread):.0f}){rates['mootcourt'] / rate:7.2f}x"
        )

    limit = multiply_rate(fast.engine.dtype, options.device) / FLOP_PER_IMAGE
    print(f"matrix-multiply limit: {limit:.0f} images/s; reached {rates['mootcourt'] / limit:.0%}")

    exact = mootcourt.accelerate(model, images, device=options.device, precision="fp32").cross_entropy_gradient(
        images, labels
    )
    ours = entrants["mootcourt"]()
    cosine = functional.cosine_similarity(*(functional.normalize(g.flatten(1), eps=1e-30) for g in (ours, exact)))
    print(f"median cosine with the fp32 gradient: {cosine.median():.3f}")
    with torch.no_grad():
        for name, slope in {"no attack": 0 * exact, "FGSM from fp32": exact, "FGSM from ours": ours}.items():
            right = model((images + slope.sign() / 255).clamp(0, 1)).argmax(1) == labels
            print(f"accuracy at 1/255, {name}: {right.float().mean():.1%}")


if __name__ == "__main__":
    main()
