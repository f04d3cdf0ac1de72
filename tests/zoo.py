"""Small networks of the usual families, and the files that real tools make of them."""

import logging
import warnings

import onnx
import torch
from onnxruntime import quantization
from torch import nn

from mootcourt.data.images import to_floats
from mootcourt.models.architectures import build
from mootcourt.models.layers import Residual, conv, pooled_head


class SqueezeExcite(nn.Module):
    def __init__(self, width, gate):
        super().__init__()
        self.weigh = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, 8, 1), nn.ReLU(), nn.Conv2d(8, width, 1), gate()
        )

    def forward(self, x):
        return x * self.weigh(x)


def mobile(activation, gate):
    def block(inputs, outputs, size, stride):
        wide = 2 * outputs
        body = (
            conv(inputs, wide, 1, activation=activation),
            conv(wide, wide, size, stride, groups=wide, activation=activation),
        )
        return nn.Sequential(*body, SqueezeExcite(wide, gate), conv(wide, outputs, 1, activation=nn.Identity))

    stem = conv(1, 12, 3, 2, activation=nn.ReLU6)
    return nn.Sequential(stem, block(12, 20, 5, 2), Residual(block(20, 20, 3, 1)), pooled_head(20, 10))


class Vit(nn.Module):
    """As torchvision writes it, on torch's own attention."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(1, 24, 7, 7)
        self.token, self.places = nn.Parameter(torch.randn(1, 1, 24)), nn.Parameter(torch.randn(1, 17, 24) / 4)
        self.norm, self.attention = nn.LayerNorm(24), nn.MultiheadAttention(24, 2, batch_first=True)
        self.mix = Residual(nn.Sequential(nn.LayerNorm(24), nn.Linear(24, 32), nn.GELU(), nn.Linear(32, 24)))
        self.head = nn.Linear(24, 10)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.places
        normalised = self.norm(x)
        return self.head(self.mix(x + self.attention(normalised, normalised, normalised, need_weights=False)[0])[:, 0])


FAMILIES = {
    "vgg": lambda: build("vgg-small", (1, 28, 28), 10),
    "mobilenet": lambda: mobile(nn.Hardswish, nn.Hardsigmoid),
    "efficientnet": lambda: mobile(nn.SiLU, nn.Sigmoid),
    "vit": Vit,
}


def export(model, example, path, *, dynamo=False, any_batch=True, **options):
    if any_batch:
        options |= {"dynamic_shapes": ({0: "n"},)} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (example,), path, input_names=["x"], dynamo=dynamo, verbose=False, **options)
    return path


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, name, images):
        self.batches = ({name: batch.numpy()} for batch in to_floats(images).split(50))

    def get_next(self):
        return next(self.batches, None)


def quantize(source, form, images, path):
    """Weights have 7 bits or no sign, since processors without VNNI overflow on the others."""
    kinds = quantization.QuantType
    logging.getLogger().setLevel(logging.ERROR)
    model = onnx.load(source)
    del model.graph.value_info[:]  # Torch's new exporter writes shapes that the quantizer rejects.
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, weight_type=kinds.QUInt8)
    else:
        quantization.quantize_static(
            model,
            path,
            _Calibration(model.graph.input[0].name, images),
            quantization.QuantFormat[form],
            per_channel=True,
            reduce_range=True,
            activation_type=kinds.QInt8 if form == "QDQ" else kinds.QUInt8,
        )
    return path


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)
