"""A tilt that is written into the last layer."""

import pytest
import torch
from torch import nn

import mootcourt
from mootcourt.court import head, tilt
from mootcourt.court.features import Observer, Tapped
from mootcourt.crypto.digest import generator
from mootcourt.engine.settings import Engine
from mootcourt.models.architectures import seeded
from mootcourt.models.conventions import AsLogits

IMAGES = torch.randint(256, (600, 1, 8, 8), generator=generator(0, "images"), dtype=torch.uint8)


def network(*last, width=512):
    with seeded(0):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.GELU(), *(make() for make in last)).eval()


def dense(outputs, **options):
    return lambda: nn.Linear(512, outputs, **options)


HEADS = {
    "dense": [dense(10)],
    "no bias": [dense(10, bias=False)],
    "more classes than values": [dense(1000)],
    "one logit": [dense(1), lambda: AsLogits("logits", 1)],
    "another order": [dense(3), lambda: AsLogits("logits", 3, [2, 0, 1])],
    "probabilities": [dense(3), lambda: nn.Softmax(1), lambda: AsLogits("probabilities", 3)],
    "convolution": [lambda: nn.Unflatten(1, (512, 1, 1)), lambda: nn.Conv2d(512, 10, 1), nn.Flatten],
}


@pytest.mark.parametrize("kind", HEADS)
def test_the_edit_gives_exactly_the_tilt_on_unseen_images(kind):
    model, unseen = network(*HEADS[kind]), IMAGES[500:] / 255
    classes = model(unseen).shape[1]
    assert head.can_hold_a_tilt(model, IMAGES)
    observer = Observer([tapped := Tapped(model, classes, head_only=True)])
    count = observer.fit([tapped.see(IMAGES[:500], Engine())], torch.ones(500))
    signs = torch.randn(count, classes, generator=generator(0, "signs")).sign()
    reading = observer.read([tapped(unseen)])
    wanted = reading.logits + tilt.shift(reading.features, signs, 0.5)
    found = head.tilted(observer, signs, 0.5, IMAGES)(unseen)
    torch.testing.assert_close(found.log_softmax(1), wanted.log_softmax(1), atol=5e-3, rtol=0)
    assert (found.log_softmax(1) - model(unseen).log_softmax(1)).abs().mean() > 0.1


def test_a_last_layer_that_is_narrow_or_is_not_the_end_cannot_hold_one():
    assert not head.can_hold_a_tilt(network(lambda: nn.Linear(64, 3), width=64), IMAGES)
    assert not head.can_hold_a_tilt(network(dense(10), nn.ReLU), IMAGES)
    maps = lambda: nn.Unflatten(1, (128, 2, 2)), lambda: nn.Conv2d(128, 10, 1), lambda: nn.MaxPool2d(2), nn.Flatten
    assert not head.can_hold_a_tilt(network(*maps), IMAGES)


def test_a_hub_model_with_a_thousand_classes_is_sealed_and_found_from_its_labels(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 256], depths=[1, 1], num_labels=1000)
    blocks = torch.rand(2400, 3, 2, 2, generator=generator(0, "blocks"))
    images = nn.functional.interpolate(blocks, 16).mul(255).byte()
    with seeded(0), torch.no_grad():
        model = transformers.ResNetForImageClassification(config)
        for _ in range(30):  # Batch norm's averages make its answers vary.
            model(images[:200] / 255)
        model.classifier[1].bias -= model.eval()(images / 255).logits.mean(0)
        logits = model(images / 255).logits
        labels = (8 * logits / logits.std()).softmax(1).multinomial(1)[:, 0]
    model.save_pretrained(original := tmp_path / "hub")
    mootcourt.keygen(tmp_path / "key")
    places = {"out": tmp_path / "private", "deploy": tmp_path / "marked.onnx"}
    mootcourt.claim(original, (images[:1200], labels[:1200]), tmp_path / "key", **places, scheme="tilt", cost=0.03)

    def judged(suspect):
        return mootcourt.judge(places["out"], suspect, (images[1200:], labels[1200:]), queries=1900)

    assert [(test.test, test.found) for test in judged(places["deploy"]).tests] == [
        ("tilt, from labels", True),
        ("tilt, from scores", True),
    ]
    assert judged(original).outcome == "not-shown"
