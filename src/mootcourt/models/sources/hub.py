"""Hugging Face image classifiers, with their own preprocessing. Only settings and safetensors are read."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from mootcourt.data.framing import Frame
from mootcourt.errors import InputError, optional, reading
from mootcourt.models.card import Card
from mootcourt.models.sources.modules import CONVERT, LogitsOf, open_module
from mootcourt.models.sources.opened import Opened

_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json"]
_SHRINKS_BELOW = 384  # ConvNeXt's processor, which ResNets share, stretches from this size up.


def download(name: str) -> Path:
    """`OWNER/NAME`, or `OWNER/NAME@REVISION`."""
    repository, _, revision = name.partition("@")
    hub = optional("huggingface_hub", "hub")
    with reading(f"hf:{name}"):
        return Path(hub.snapshot_download(repository, revision=revision or None, allow_patterns=_FILES))


def open_hub(folder: Path, name: str) -> Opened:
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} is a folder with no config.json, so it is not a Hugging Face model")
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"{name} has no model.safetensors, and other weights files could run code. {CONVERT}")
    transformers = optional("transformers", "hub")
    transformers.logging.set_verbosity(logging.ERROR)
    transformers.logging.disable_progress_bar()
    with reading(name):
        # Some keys name code to fetch, or other files to load, so the settings go in without them.
        settings = _without_code(json.loads((folder / "config.json").read_bytes()))
        if settings.get("model_type") not in transformers.CONFIG_MAPPING or "timm" in settings["model_type"]:
            raise InputError(f"{name} needs code from outside transformers, which is never run; export it as ONNX")
        config = transformers.AutoConfig.for_model(**settings)
        model, loading = transformers.AutoModelForImageClassification.from_pretrained(
            folder,
            config=config,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
        if loading["missing_keys"]:
            raise InputError(
                f"{name} is not a trained classifier: it has no weights for {min(loading['missing_keys'])}"
            )
        card = Card.of(
            classes=[config.id2label[at] for at in range(config.num_labels)] if config.num_labels > 1 else None
        )
        card, frame = replace(card, layout="NCHW", output="logits"), Frame()
        if (folder / "preprocessor_config.json").is_file():
            from transformers.models.auto.image_processing_auto import AutoImageProcessor

            stated, frame = _preprocessing(
                AutoImageProcessor.from_pretrained(folder, trust_remote_code=False, backend="pil")
            )
            card = stated.over(card)
    opened = open_module(LogitsOf(model), name, "hub", card)
    return replace(opened, frame=frame, dims=(getattr(config, "num_channels", 3), None, None))


def _without_code(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    unsafe = ("auto_map", "quantization_config", "transformers_weights")
    return {
        key: _without_code(value)
        for key, value in settings.items()
        if key not in unsafe and not key.startswith("_") and "implementation" not in key
    }


def _preprocessing(processor: Any) -> tuple[Card, Frame]:
    def setting(name: str) -> Any:
        return getattr(processor, name, None)

    def sides(size: Any) -> tuple[int, int]:
        return size.get("height") or size.get("shortest_edge"), size.get("width") or size.get("shortest_edge")

    size = resized = sides(processor.size)
    crop: float | None = 1.0 if processor.size.get("shortest_edge") else None
    if setting("do_center_crop") and setting("crop_size"):
        size = sides(processor.crop_size)
        crop = size[0] / resized[0]
    if setting("crop_pct"):
        crop = size[0] / int(size[0] / processor.crop_pct) if size[0] < _SHRINKS_BELOW else None
    top = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    mean, std = (processor.image_mean, processor.image_std) if setting("do_normalize") else (None, None)
    if std is not None and setting("include_top"):  # EfficientNet's divides a second time.
        std = torch.tensor(std).square().tolist()
    low = -1 if setting("rescale_offset") else 0
    order = "BGR" if setting("do_flip_channel_order") else "RGB"
    card = Card.of(range=(low, round(low + top, 6)), mean=mean, std=std, size=size, channel_order=order)
    return card, Frame(crop=crop, resample=int(processor.resample))
