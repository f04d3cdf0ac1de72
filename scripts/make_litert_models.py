"""Train the tiny LiteRT models in tests/models on the bundled sample, and convert them as TensorFlow's users do.

Needs only tensorflow-cpu, which nothing else here does.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

ROOT = Path(__file__).parents[1]


def conv(x, width, size=3, strides=1, activation=None):
    x = layers.Conv2D(width, size, strides, padding="same", use_bias=False)(x)
    return layers.Activation(activation)(layers.BatchNormalization(momentum=0.9)(x))


def inverted_residual(x, width, size, strides, activation, gate):
    y = conv(x, 2 * width, 1, activation=activation)
    if strides > 1:
        y = layers.ZeroPadding2D(((size // 2 - 1, size // 2),) * 2)(y)
    y = layers.DepthwiseConv2D(size, strides, padding="same" if strides == 1 else "valid", use_bias=False)(y)
    y = layers.Activation(activation)(layers.BatchNormalization(momentum=0.9)(y))
    squeezed = layers.Reshape((1, 1, -1))(layers.GlobalAveragePooling2D()(y))
    y = y * layers.Conv2D(2 * width, 1, activation=gate)(layers.Conv2D(8, 1, activation="relu")(squeezed))
    y = conv(y, width, 1)
    return x + y if x.shape == y.shape else y


def mobile(x, activation, gate):
    x = conv(x, 12, 3, 2, "relu6")
    for width, size, strides in ((12, 3, 1), (20, 5, 2), (20, 3, 1)):
        x = inverted_residual(x, width, size, strides, activation, gate)
    return layers.GlobalAveragePooling2D()(conv(x, 32, 1, activation=activation))


def vgg(x):
    for width, pool in ((8, layers.MaxPooling2D), (12, layers.MaxPooling2D), (16, layers.AveragePooling2D)):
        x = pool(3, 2, padding="same")(conv(x, width, activation="relu"))
    return layers.Dense(16, activation="relu")(layers.Flatten()(x))


def vit(x):
    x = layers.Reshape((16, 16))(layers.Conv2D(16, 7, 7)(x))
    x = x + np.random.default_rng(0).normal(size=(1, 16, 16)).astype("f4")
    normalised = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(2, 8)(normalised, normalised)
    x = x + layers.Dense(16)(layers.Dense(32, activation="gelu")(layers.LayerNormalization()(x)))
    return layers.Concatenate()([x[:, 0], layers.GlobalAveragePooling1D()(x)])


# Each one's body, the range of its pixels, and its forms.
MODELS = {
    "mobilenet": (lambda x: mobile(x, "hard_swish", "hard_sigmoid"), (-1, 1), ("float", "int8")),
    "efficientnet": (lambda x: mobile(x, "silu", "sigmoid"), (0, 255), ("float", "uint8")),
    "vgg": (vgg, (0, 1), ("dynamic", "int8")),
    "vit": (vit, (0, 1), ("float",)),
}


def convert(model, form, images):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if form != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form.endswith("int8"):
        converter.representative_dataset = lambda: ([image[None]] for image in images[:200])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = getattr(tf, form)
    return converter.convert()


def main():
    with np.load(ROOT / "src/mootcourt/data/sample.npz") as sample:
        # The tests take the odd rows.
        order = np.random.default_rng(0).permutation(len(sample["labels"][::2]))
        pixels, labels = sample["images"][::2][order].reshape(-1, 28, 28, 1), sample["labels"][::2][order]
    for name, (body, (low, high), forms) in MODELS.items():
        keras.utils.set_random_seed(0)
        images, inputs = (low + pixels / 255 * (high - low)).astype("f4"), keras.Input((28, 28, 1))
        model = keras.Model(inputs, layers.Dense(10, activation="softmax")(body(inputs)))
        model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
        model.fit(images, labels, batch_size=64, epochs=3, verbose=0)
        for form in forms:
            (ROOT / f"tests/models/{name}-{form}.tflite").write_bytes(convert(model, form, images))


if __name__ == "__main__":
    main()
