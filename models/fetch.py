"""Fetch or export real pretrained models, each with realistic inputs, into real/."""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path
from subprocess import CalledProcessError
from typing import NamedTuple

DESTINATION = Path(__file__).parent / "real"
MINILM, SMOLLM2 = "Xenova/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"


class Model(NamedTuple):
    source: str  # a repository on the Hugging Face Hub
    recipe: str  # a function in zoo/, by name: importing one takes seconds and needs PyTorch
    samples: str  # a function in zoo/samples.py


MODELS = {
    "minilm": Model(MINILM, "text.minilm", "sentences"),
    "resnet18": Model("timm/resnet18.a1_in1k", "vision.resnet_with_batch_norm", "timm_images"),
    "resnet50": Model("timm/resnet50.a1_in1k", "vision.resnet_folded", "timm_images"),
    "bert-base": Model("google-bert/bert-base-uncased", "text.bert", "sentences"),
    "distilgpt2": Model("distilbert/distilgpt2", "text.gpt2", "decoder_steps"),
    "vit-base": Model("google/vit-base-patch16-224", "vision.vit", "images"),
    "t5-small": Model("google-t5/t5-small", "text.t5", "translations"),
    "flan-t5-base": Model("google/flan-t5-base", "text.t5", "translations"),
    "whisper-tiny": Model("openai/whisper-tiny", "speech.whisper", "transcriptions"),
    "detr": Model("facebook/detr-resnet-50", "vision.detr", "scenes"),
    "piper": Model("rhasspy/piper-voices", "speech.piper", "utterances"),
    "kokoro": Model("onnx-community/Kokoro-82M-v1.0-ONNX", "speech.kokoro", "styled_utterances"),
    "minilm-fused": Model(MINILM, "derived.minilm_fused", "sentences"),
    "bert-base-eager": Model("google-bert/bert-base-uncased", "exported.bert", "sentences"),
    "whisper-tiny-pipeline": Model("openai/whisper-tiny", "exported.whisper", "transcriptions"),
    "smollm2": Model(SMOLLM2, "exported.decoder", "decoder_steps"),
    "smollm2-q4": Model(SMOLLM2, "exported.genai_for_cpu", "decoder_steps"),
    "smollm2-q4f16": Model(SMOLLM2, "exported.genai_for_directml", "decoder_steps"),
    "minilm-int8": Model(MINILM, "derived.minilm_int8", "sentences"),
    "resnet50-qdq": Model("timm/resnet50.a1_in1k", "derived.resnet_qdq", "timm_images"),
    "minilm-int4": Model(MINILM, "derived.minilm_int4", "sentences"),
    "minilm-fp16": Model(MINILM, "derived.minilm_fp16", "sentences"),
    "distilgpt2-fused": Model("distilbert/distilgpt2", "derived.gpt2_fused", "decoder_steps"),
    "resnet18-fused": Model("timm/resnet18.a1_in1k", "derived.resnet_fused", "timm_images"),
}
# onnxruntime's tools give these norms that are in ONNX's domain, but not in their opset.
UNCHECKED = {"smollm2-q4", "smollm2-q4f16", "distilgpt2-fused"}


def fetch(model: Model, folder: Path) -> None:
    """Build the folder under a scratch name, so that it appears whole or not at all."""
    import onnx
    from zoo import testdata

    module, function = model.recipe.split(".")
    recipe = getattr(importlib.import_module(f"zoo.{module}"), function)
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        path = Path(scratch, folder.name, "model.onnx")
        path.parent.mkdir()
        inputs = recipe(model.source, path)
        if folder.name not in UNCHECKED:
            for file in path.parent.glob("*.onnx"):
                # Kokoro's STFT takes a signal of rank 2, which only onnxruntime allows.
                onnx.checker.check_model(file, full_check=model.recipe != "speech.kokoro")
        if path.exists():  # a pipeline has no one model
            testdata.write(path, inputs)
        path.parent.rename(folder)


def add_samples(model: Model, folder: Path) -> None:
    from zoo import pipeline, samples, testdata

    made = getattr(samples, model.samples)(model.source, folder / "model.onnx")
    count = testdata.CALIBRATION_SAMPLES
    parts = {"calibration": made[:count], "held_out": made[count:]}
    for name, part in parts.items():
        if (folder / name).exists():
            continue
        numbered = {str(number): sample for number, sample in enumerate(part)}
        if name == "calibration" and not (folder / "model.onnx").exists():
            numbered = pipeline.inputs_by_model(folder, numbered)
        testdata.write_samples(folder / name, numbered)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the models (default: all)")
    parser.add_argument("--list", action="store_true", help="list the models and fetch nothing")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in MODELS]:
        parser.error(f"no model named {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    return options


def main() -> int:
    options = parse_arguments()
    failed = []
    for name in options.names or MODELS:
        model, folder = MODELS[name], DESTINATION / name
        if options.list:
            print(f"{name:23}{'present' if folder.exists() else 'absent':9}{model.source}")
        elif (folder / "held_out").exists():
            print(f"{name}: already in {folder}", file=sys.stderr)
        else:
            print(f"{name}: fetching {model.source}", file=sys.stderr)
            try:
                if not folder.exists():
                    fetch(model, folder)
                add_samples(model, folder)
            except ModuleNotFoundError as error:
                sys.exit(f"{error}: pip install -r {Path(__file__).with_name('requirements.txt')}")
            except (
                OSError,
                ValueError,
                CalledProcessError,
            ) as error:  # a download, export or check
                print(f"{name}: {error}", file=sys.stderr)
                failed.append(name)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
