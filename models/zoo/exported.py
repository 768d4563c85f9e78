"""Models as the exporters of Hugging Face and of onnxruntime write them."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import speech, text
from .testdata import Arrays


def optimum(source: str, folder: Path, task: str, opset: int = 18) -> None:
    """It needs an older transformers than the other recipes, so it is run as a program."""
    if not shutil.which("optimum-cli"):
        raise FileNotFoundError("optimum-cli exports this model, and is not installed")
    flags = ["--model", source, "--task", task, "--opset", str(opset)]
    subprocess.run(["optimum-cli", "export", "onnx", *flags, folder], check=True)


def bert(source: str, path: Path) -> Arrays:
    optimum(source, path.parent, "feature-extraction", opset=17)
    return text.tokenize(source, text.SENTENCES)


def whisper(source: str, path: Path) -> Arrays:
    optimum(source, path.parent, "automatic-speech-recognition-with-past")
    return speech.transcriptions(source, speech.UTTERANCES[:1])


def decoder(source: str, path: Path) -> Arrays:
    optimum(source, path.parent, "text-generation-with-past")
    return text.second_step(source, path, text.SENTENCES[1])


def genai(source: str, path: Path, provider: str) -> Arrays:
    """onnxruntime-genai's model builder, with weights of 4 bits."""
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", source]
    flags = ["-p", "int4", "-e", provider, "--extra_options", "hf_token=false"]
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run([*builder, "-o", path.parent, "-c", cache, *flags], check=True)
    return text.second_step(source, path, text.SENTENCES[1])


def genai_for_cpu(source: str, path: Path) -> Arrays:
    return genai(source, path, "cpu")


def genai_for_directml(source: str, path: Path) -> Arrays:
    """In fp16. Only for this provider does the builder write RotaryEmbedding as its own node."""
    return genai(source, path, "dml")
