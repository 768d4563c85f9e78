"""Image models, on scikit-image's photographs through each model's own preprocessing."""

from pathlib import Path
from typing import Any

import skimage.data
import timm
import torch
import transformers
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform
from torch import nn

from . import export
from .export import Interface, Positional
from .testdata import Arrays

BATCH = {0: "batch"}
CLASSIFIER = Interface({"pixel_values": BATCH}, {"logits": BATCH})


def photographs(*names: str) -> list[Image.Image]:
    return [Image.fromarray(getattr(skimage.data, name)()).convert("RGB") for name in names]


def timm_classifier(source: str) -> tuple[nn.Module, list[Arrays]]:
    model = timm.create_model(f"hf-hub:{source}", pretrained=True)
    transform = create_transform(**resolve_model_data_config(model))  # type: ignore[no-untyped-call]
    batches = photographs("chelsea", "coffee"), photographs("rocket")
    return model, [{"pixel_values": torch.stack([*map(transform, b)]).numpy()} for b in batches]


def resnet_with_batch_norm(source: str, path: Path) -> Arrays:
    model, samples = timm_classifier(source)
    export.with_torchscript(model, CLASSIFIER, samples, path, opset=13, fold_constants=False)
    return samples[0]


def resnet_folded(source: str, path: Path) -> Arrays:
    model, samples = timm_classifier(source)
    export.with_dynamo(model, CLASSIFIER, samples, path, opset=18)
    return samples[0]


def preprocess(source: str, *names: str, **options: Any) -> Arrays:
    processor = transformers.AutoImageProcessor.from_pretrained(source, **options)
    batch = processor(images=photographs(*names), return_tensors="pt")
    return {name: tensor.numpy() for name, tensor in batch.items()}


def vit(source: str, path: Path) -> Arrays:
    model = transformers.AutoModelForImageClassification.from_pretrained(source)
    samples = [preprocess(source, "chelsea", "coffee"), preprocess(source, "rocket")]
    export.with_dynamo(Positional(model, CLASSIFIER), CLASSIFIER, samples, path, opset=23)
    return samples[0]


def detr(source: str, path: Path) -> Arrays:
    interface = Interface(
        inputs={
            "pixel_values": {0: "batch", 2: "height", 3: "width"},
            "pixel_mask": {0: "batch", 1: "height", 2: "width"},
        },
        outputs={"logits": BATCH, "pred_boxes": BATCH},
    )
    module = Positional(transformers.AutoModelForObjectDetection.from_pretrained(source), interface)
    small = {"shortest_edge": 256, "longest_edge": 512}
    padded = preprocess(source, "chelsea", "astronaut", size=small)
    full_size = preprocess(source, "coffee")
    export.with_torchscript(module, interface, [padded, full_size], path, opset=16)
    return full_size
