"""The models and inputs that inference is timed on. Files are made once, under models/real."""

import subprocess
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from common import BUILD, ROOT

Arrays = dict[str, NDArray[Any]]
REAL = ROOT / "models" / "real"
MADE = REAL / ".benchmarks"
GPT2, GPT2_LAYERS, GPT2_WEIGHTS = "openai-community/gpt2", 12, 123.6e6  # of which a token reads all
WHISPER = "openai/whisper-tiny"
SEEDED = ("mobilenetv2", "efficientnet-b0", "lstm", "hifigan", "unet")  # see networks.py


class Workload(NamedTuple):
    model: str
    detail: str
    inputs: Arrays
    operations: float = 0  # twice the multiplications, if those bound it
    tokens: int = 0  # to generate, which memory bounds


def noise(**shapes: tuple[int, ...]) -> Arrays:
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape, "f") for name, shape in shapes.items()}


def images(batch: int) -> Arrays:
    return noise(pixel_values=(batch, 3, 224, 224))


def sentences(batch: int) -> Arrays:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, 128))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def first_token() -> Arrays:
    one, empty = np.ones((1, 1), np.int64), np.zeros((1, 12, 0, 64), "f")
    past = [f"past_key_values.{n}.{kind}" for n in range(GPT2_LAYERS) for kind in ("key", "value")]
    return {"input_ids": 464 * one, "attention_mask": one, "position_ids": 0 * one} | dict.fromkeys(
        past, empty
    )


def all_workloads() -> list[Workload]:
    encoders: list[tuple[str, Callable[[int], Arrays], float]] = [
        ("resnet50", images, 8.18e9),
        ("mobilenetv2", images, 0.60e9),
        ("vit-base", images, 35.1e9),
        ("minilm", sentences, 2.87e9),
        ("bert-base", sentences, 22.3e9),
    ]
    return [
        Workload("gpt2", "one token", first_token(), tokens=1),
        Workload("gpt2", "128 tokens", first_token(), tokens=128),
        *(
            Workload(model, f"batch {batch}", inputs(batch), batch * operations)
            for model, inputs, operations in encoders
            for batch in (1, 8)
        ),
        Workload("efficientnet-b0", "batch 1", images(1), 0.77e9),
        Workload("lstm", "100 steps", noise(features=(1, 100, 512)), 2.10e9),
        Workload("whisper-encoder", "30 s", noise(input_features=(1, 80, 3000)), 36.9e9),
        Workload("hifigan", "200 frames", noise(mels=(1, 80, 200)), 7.7e9),
        Workload("unet", "64 x 64", noise(image=(1, 3, 64, 64), time=(1, 128)), 3.74e9),
    ]


def workload_of(model: str) -> Workload:
    """The shortest."""
    return next(workload for workload in all_workloads() if workload.model == model)


def perform(run: Callable[[Arrays], list[NDArray[Any]]], workload: Workload) -> NDArray[Any]:
    """Returns the first output. A decoder is fed set tokens, so that engines do the same work."""
    inputs = workload.inputs
    outputs = run(inputs)
    past = [name for name in inputs if name.startswith("past")]
    for position in range(1, workload.tokens):
        outputs = run(
            {
                "input_ids": np.array([[262 + position]]),
                "attention_mask": np.ones((1, position + 1), np.int64),
                "position_ids": np.array([[position]]),
                **dict(zip(past, outputs[1:], strict=True)),
            }
        )
    return outputs[0]


def torch_module(model: str) -> Any:
    """It takes the ONNX model's inputs in order, and returns its outputs."""
    sys.path.append(str(ROOT / "models"))
    import timm
    import transformers
    from fetch import MODELS
    from zoo import export, text, vision

    from networks import seeded

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    if model in SEEDED:
        return seeded(model)
    if model == "whisper-encoder":
        encoder = transformers.AutoModel.from_pretrained(WHISPER).encoder
        interface = export.Interface({"input_features": {}}, {"last_hidden_state": {}})
        return export.Positional(encoder, interface)
    if model == "resnet50":
        return timm.create_model(f"hf-hub:{MODELS[model].source}", pretrained=True)
    if model == "gpt2":
        return text.CachedDecoder(transformers.AutoModelForCausalLM.from_pretrained(GPT2))
    if model == "vit-base":
        classifier = transformers.AutoModelForImageClassification
        return export.Positional(
            classifier.from_pretrained(MODELS[model].source), vision.CLASSIFIER
        )
    source = "sentence-transformers/all-MiniLM-L6-v2" if model == "minilm" else MODELS[model].source
    interface = export.Interface(text.BERT_INPUTS, {"last_hidden_state": text.TOKENS})
    return export.Positional(transformers.AutoModel.from_pretrained(source), interface)


def export_model(model: str, path: Path) -> None:
    sys.path.append(str(ROOT / "models"))
    from zoo import export, text

    if model == "gpt2":
        text.gpt2(GPT2, path)
        return
    inputs, batch = workload_of(model).inputs, {0: "batch"}
    interface = export.Interface(dict.fromkeys(inputs, batch), {"output": batch})
    export.with_torchscript(torch_module(model), interface, [inputs], path, opset=17)


def onnx_file(model: str, dtype: str = "fp32", build: Path = BUILD) -> Path:
    """In a half type, it is that build's own conversion."""
    MADE.mkdir(parents=True, exist_ok=True)
    is_own = model in ("gpt2", "whisper-encoder", *SEEDED)
    original = MADE / f"{model}.onnx" if is_own else REAL / model / "model.onnx"
    if not original.exists() and is_own:
        export_model(model, original.with_suffix(".part"))
        original.with_suffix(".part").rename(original)
    elif not original.exists():
        subprocess.check_call([sys.executable, ROOT / "models" / "fetch.py", model])
    if dtype == "fp32":
        return original
    half, ampc = MADE / f"{model}.{dtype}.{zlib.crc32(bytes(build)):08x}.onnx", build / "ampc"
    if not half.exists() or half.stat().st_mtime < ampc.stat().st_mtime:
        subprocess.check_call([ampc, "convert", original, "-o", half, "--dtype", dtype, "--quiet"])
    return half
