"""Whisper's four files, run in a chain as their users run them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession

from .testdata import Arrays, session_of


class Call(NamedTuple):
    model: str  # the file's name, without .onnx
    inputs: Arrays
    outputs: Arrays


def chain(sessions: Mapping[str, InferenceSession], sample: Arrays) -> list[Call]:
    """Encode, decode all tokens but the last, and decode that one on the cache.

    The decoding is done twice: by the two decoders, and by the two branches of the merged one.
    """
    calls = []

    def call(model: str, offered: Arrays) -> Arrays:
        session = sessions[model]
        inputs = {value.name: offered[value.name] for value in session.get_inputs()}
        names = [value.name for value in session.get_outputs()]
        calls.append(Call(model, inputs, dict(zip(names, session.run(None, inputs), strict=True))))
        return calls[-1].outputs

    def decode(first: str, later: str, unused_cache: Arrays) -> Arrays:
        outputs = call(first, {**step(tokens[:, :-1], cached=False), **unused_cache})
        cache = {name.replace("present", "past_key_values"): x for name, x in outputs.items()}
        del cache["logits"]
        call(later, {**step(tokens[:, -1:], cached=True), **cache})
        return cache

    def step(ids: NDArray[Any], cached: bool) -> Arrays:
        branch = np.array([cached])
        return {"input_ids": ids, "encoder_hidden_states": encoded, "use_cache_branch": branch}

    tokens = sample["decoder_input_ids"]
    encoded = call("encoder_model", sample)["last_hidden_state"]
    cache = decode("decoder_model", "decoder_with_past_model", {})
    empty = {name: x[:, :, :0] for name, x in cache.items()}
    decode("decoder_model_merged", "decoder_model_merged", empty)
    return calls


def inputs_by_model(folder: Path, samples: Mapping[str, Arrays]) -> dict[str, Arrays]:
    """What each model is given, as MODEL/SAMPLE. The merged decoder's branches take turns."""
    sessions = {path.stem: session_of(path) for path in folder.glob("*.onnx")}
    inputs = {}
    for number, (name, sample) in enumerate(samples.items()):
        *separate, first, later = chain(sessions, sample)
        for call in (*separate, later if number % 2 else first):
            inputs[f"{call.model}/{name}"] = call.inputs
    return inputs
