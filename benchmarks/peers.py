"""What people write in place of `attack` and `inspect`: a short script over torchattacks, or over a runtime.

The arguments are the job, the model, an `.npz` of images, and for an attack its name, its steps and a file to write.
"""

import sys

import numpy as np
import torch


def opened(name):
    if name.startswith("py:"):
        from common import published_resnet20

        return published_resnet20().eval()
    from transformers import AutoModelForImageClassification
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    network = AutoModelForImageClassification.from_pretrained(name[3:])
    processor = AutoImageProcessor.from_pretrained(name[3:], backend="pil")
    mean, std = (torch.tensor(each).view(3, 1, 1) for each in (processor.image_mean, processor.image_std))

    class Normalised(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, images):
            return self.network((images - mean) / std).logits

    return Normalised().eval()


@torch.no_grad()
def labels_of(model, images, size):
    return torch.cat([model(batch / 255).argmax(1) for batch in images.split(size)])


def litert_labels(path, images):
    from ai_edge_litert.interpreter import Interpreter

    interpreter, said = Interpreter(path, num_threads=torch.get_num_threads()), []
    interpreter.allocate_tensors()
    (given,), (made,) = interpreter.get_input_details(), interpreter.get_output_details()
    for image in (images.permute(0, 2, 3, 1).short() - 128).char().numpy():
        interpreter.set_tensor(given["index"], image[None])
        interpreter.invoke()
        said.append(interpreter.get_tensor(made["index"]).argmax())
    return torch.tensor(said)


def main(job, name, data, attack="pgd", steps=20, out=None):
    images, labels = (torch.from_numpy(np.load(data)[key]) for key in ("images", "labels"))
    size = 64 if images.shape[2] <= 64 else 4
    model = None if name.endswith(".tflite") else opened(name)
    right = (litert_labels(name, images) if model is None else labels_of(model, images, size)) == labels
    if job == "inspect":
        return print(right.float().mean())
    from common import allow_peers

    allow_peers()
    import torchattacks

    craft = torchattacks.PGD(model, 8 / 255, 2 / 255, int(steps)) if attack == "pgd" else torchattacks.FGSM(model)
    batches = zip(images[right].split(size), labels[right].split(size), strict=True)
    crafted = torch.cat([(255 * craft(batch / 255, truth)).round().byte() for batch, truth in batches])
    return np.savez(out, images=crafted, success=labels_of(model, crafted, size) != labels[right])


if __name__ == "__main__":
    main(*sys.argv[1:])
