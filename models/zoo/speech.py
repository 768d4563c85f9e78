"""Speech models. espeak-ng speaks for Whisper, and spells out phonemes for the others."""

import io
import json
import re
import shutil
import subprocess
import unicodedata
import wave
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from scipy.signal import resample_poly

from . import export
from .export import Interface, Positional
from .testdata import Arrays

UTTERANCES = [
    "The weather will be cold tomorrow, so remember to bring a warm coat.",
    "What time does the next train leave?",
]
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def espeak(*arguments: str) -> bytes:
    if not shutil.which("espeak-ng"):
        raise FileNotFoundError("espeak-ng makes the sample input, and is not installed")
    return subprocess.run(["espeak-ng", *arguments], stdout=subprocess.PIPE, check=True).stdout


def spoken(text: str, sampling_rate: int) -> NDArray[Any]:
    with wave.open(io.BytesIO(espeak("-v", "en-us", "-s", "150", "--stdout", text))) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 2**15
        return np.asarray(resample_poly(samples, sampling_rate, sound.getframerate()), np.float32)


def transcriptions(source: str, utterances: list[str]) -> Arrays:
    """Log-mel spectrograms for the encoder; for the decoder, the task prefix and the words."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, language="en", task="transcribe")
    rate = extractor.sampling_rate
    sounds = [spoken(text, rate) for text in utterances]
    features = extractor(sounds, sampling_rate=rate, return_tensors="np")["input_features"]
    tokens = tokenizer([f" {text}" for text in utterances], padding=True, return_tensors="np")
    return {"input_features": features, "decoder_input_ids": tokens["input_ids"][:, :-1]}


def whisper(source: str, path: Path) -> Arrays:
    tokens = {0: "batch", 1: "sequence"}
    inputs = {"input_features": {0: "batch"}, "decoder_input_ids": tokens}
    interface = Interface(inputs, {"logits": tokens})
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(source)
    samples = [transcriptions(source, UTTERANCES), transcriptions(source, UTTERANCES[1:])]
    module = Positional(model, interface, use_cache=False)
    export.with_dynamo(module, interface, samples, path, opset=20)
    return samples[0]


def phonemes(text: str, language: str) -> str:
    """IPA, one code point per phoneme, with the punctuation that espeak-ng drops put back."""
    clauses = [
        espeak("-v", language, "-q", "--ipa", words).decode().strip() + mark
        for words, mark in re.findall(r"([^,.?!]+)([,.?!]?)", text)
    ]
    return unicodedata.normalize("NFD", " ".join(clauses))


def piper_input(source: str, text: str) -> Arrays:
    config = json.loads(Path(hf_hub_download(source, f"{PIPER_VOICE}.json")).read_bytes())
    # Piper reads a start mark, the phonemes and an end mark, with a pad between each two.
    symbols = "_".join(f"^{phonemes(text, config['espeak']['voice'])}$")
    ids = [number for symbol in symbols for number in config["phoneme_id_map"][symbol]]
    noise, length, duration_noise = 0.0, 1.0, 0.0  # without noise, two runs can be compared
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([noise, length, duration_noise], np.float32),
    }


def piper(source: str, path: Path) -> Arrays:
    shutil.copyfile(hf_hub_download(source, PIPER_VOICE), path)
    return piper_input(source, UTTERANCES[0])


def kokoro_input(source: str, text: str) -> Arrays:
    vocabulary = json.loads(Path(hf_hub_download(source, "tokenizer.json")).read_bytes())["model"]
    ids = [vocabulary["vocab"][symbol] for symbol in f"${phonemes(text, 'en-us')}$"]
    # A seeded vector stands in for a voice, so that the model's file is all that is needed.
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": np.array([ids], np.int64), "style": style, "speed": np.ones(1, np.float32)}


def kokoro(source: str, path: Path) -> Arrays:
    shutil.copyfile(hf_hub_download(source, "onnx/model.onnx"), path)
    return kokoro_input(source, UTTERANCES[1])
