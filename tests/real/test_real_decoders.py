"""Pretrained decoders, as models/fetch.py brings them, against the plain loop on onnxruntime."""

import json
import re
import sys

import numpy as np
import onnxruntime as ort
import pytest

from installation import assemble_package, call
from support import ROOT, ampc

REAL = ROOT / "models" / "real"
PROMPT = [504, 3575, 282, 4649, 314]


def path_of(name, file="model.onnx"):
    assert (REAL / name).exists(), f"run: python models/fetch.py {name}"
    return REAL / name / file


def shortfalls(path, prompt, ids, others=None):
    """How far each token's logit is below the best, in one call on the whole text."""
    session, text = ort.InferenceSession(path), np.array([prompt + ids[:-1]])
    known = {
        "input_ids": text,
        "attention_mask": np.ones_like(text),
        "position_ids": np.arange(text.size)[None],
        "use_cache_branch": np.array([False]),
        **(others or {}),
    }
    inputs = {
        port.name: known[port.name]
        if port.name in known
        else np.zeros((1, port.shape[1], 0, 64), "f2" if "16" in port.type else "f4")
        for port in session.get_inputs()
    }
    logits = session.run(["logits"], inputs)[0][0, len(prompt) - 1 :].astype("f4")
    return logits.max(axis=1) - logits[np.arange(len(ids)), ids]


def generate(path, prompt, *flags):
    flags = ("--ids", json.dumps(prompt), "--max-tokens", 40, "--json", *flags)
    return json.loads(ampc("generate", path, *flags, timeout=600).stdout)


@pytest.mark.parametrize("name", ["smollm2", "distilgpt2", "distilgpt2-fused"])
def test_a_decoder_writes_onnxruntimes_text_with_half_the_cache(name):
    whole, half = (generate(path_of(name), PROMPT, *flags) for flags in ([], ["--dtype", "fp16"]))
    assert shortfalls(path_of(name), PROMPT, whole["ids"]).max() == 0
    assert shortfalls(path_of(name), PROMPT, half["ids"]).max() < 0.02  # it may turn a near tie
    assert 2 * half["state_bytes"] == whole["state_bytes"]


def test_group_query_attention():
    path = path_of("smollm2-q4f16")
    assert shortfalls(path, PROMPT, generate(path, PROMPT)["ids"]).max() < 0.05


def test_a_merged_decoder_transcribes(tmp_path):
    features = dict(np.load(min((REAL / "whisper-tiny" / "held_out").iterdir())))["input_features"]
    encoder = ort.InferenceSession(path_of("whisper-tiny-pipeline", "encoder_model.onnx"))
    others = {"encoder_hidden_states": encoder.run(None, {"input_features": features[:1]})[0]}
    np.savez(tmp_path / "encoded.npz", **others)
    path = path_of("whisper-tiny-pipeline", "decoder_model_merged.onnx")
    prompt, end = [50258, 50259, 50359, 50363], 50257
    got = generate(path, prompt, "--input", tmp_path / "encoded.npz", "--stop", end)
    assert got["end"] == "stop" and len(got["ids"]) > 3
    assert shortfalls(path, prompt, got["ids"], others).max() == 0


def test_the_readmes_example(tmp_path):
    """models/fetch.py has run its first line, which exports the model."""
    (code,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    (tmp_path / "smol").symlink_to(path_of("smollm2").parent)
    (tmp_path / "site").mkdir()
    assemble_package(tmp_path / "site")
    printed = call(sys.executable, "-c", code, env={"PYTHONPATH": "site"}, cwd=tmp_path)
    assert printed.startswith("True {'prompt_tokens': 5, 'tokens': 32, 'same_tokens': 32}\n Paris.")
