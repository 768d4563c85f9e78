"""Text models, on English sentences through each model's own tokenizer."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from torch import Tensor, nn

from . import export
from .export import Interface, Positional
from .testdata import Arrays, reference_outputs, taken_by

SENTENCES = [
    "The lighthouse keeper climbed the stairs every evening, trimmed the wick, and watched the "
    "fishing boats come home before the storm.",
    "How long does it take to bake a loaf of sourdough bread?",
    "Interest rates rose by 0.25 percent in March, surprising most economists in London.",
    "Please close the door.",
]
TOKENS = {0: "batch", 1: "sequence"}
BERT_INPUTS = {"input_ids": TOKENS, "attention_mask": TOKENS, "token_type_ids": TOKENS}


def tokenize(source: str, sentences: list[str]) -> Arrays:
    """A batch padded to its longest sentence."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    return dict(tokenizer(sentences, padding=True, return_tensors="np"))


def minilm(source: str, path: Path) -> Arrays:
    shutil.copyfile(hf_hub_download(source, "onnx/model.onnx"), path)
    return tokenize(source, SENTENCES)


def bert(source: str, path: Path) -> Arrays:
    interface = Interface(BERT_INPUTS, {"last_hidden_state": TOKENS, "pooler_output": {0: "batch"}})
    module = Positional(transformers.AutoModel.from_pretrained(source), interface)
    samples = [tokenize(source, SENTENCES), tokenize(source, SENTENCES[1:2])]
    export.with_torchscript(module, interface, samples, path, opset=17)
    return samples[0]


def translations(source: str, pairs: dict[str, str], start_token: int) -> Arrays:
    """English for the encoder; for the decoder, the German shifted right by one token."""
    english = tokenize(source, [f"translate English to German: {text}" for text in pairs])
    german = tokenize(source, list(pairs.values()))["input_ids"]
    return {**english, "decoder_input_ids": np.insert(german[:, :-1], 0, start_token, axis=1)}


def t5(source: str, path: Path) -> Arrays:
    target = {0: "batch", 1: "target_sequence"}
    inputs = {"input_ids": TOKENS, "attention_mask": TOKENS, "decoder_input_ids": target}
    interface = Interface(inputs, {"logits": target})
    # The exporter fails on the memory layout of T5's default, fused attention.
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(source, attn_implementation="eager")
    batch = {
        SENTENCES[1]: "Wie lange dauert es, ein Sauerteigbrot zu backen?",
        SENTENCES[3]: "Bitte schließen Sie die Tür.",
    }
    samples = [
        translations(source, pairs, model.config.decoder_start_token_id)
        for pairs in (batch, {"Good morning.": "Guten Morgen."})
    ]
    module = Positional(model, interface, use_cache=False)
    export.with_dynamo(module, interface, samples, path, opset=18)
    return samples[0]


class CachedDecoder(nn.Module):  # type: ignore[misc]
    """A causal language model whose key/value cache is plain tensors, in and out."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, *past: Tensor
    ) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        result = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            cache=cache,
        )
        present = [t for layer in result.cache.layers for t in (layer.keys, layer.values)]
        return result.logits, *present


def cached_interface(slots: list[str]) -> Interface:
    return Interface(
        inputs={
            "input_ids": TOKENS,
            "attention_mask": {0: "batch", 1: "total_sequence"},
            "position_ids": TOKENS,
            **{f"past_key_values.{slot}": {0: "batch", 2: "past_sequence"} for slot in slots},
        },
        outputs={
            "logits": TOKENS,
            **{f"present.{slot}": {0: "batch", 2: "total_sequence"} for slot in slots},
        },
    )


def next_step(inputs: Arrays, outputs: Arrays, slots: list[str], tokens: NDArray[Any]) -> Arrays:
    """The inputs that continue a step with more tokens, on the cache that it left."""
    count = tokens.shape[1]
    return {
        "input_ids": tokens,
        "attention_mask": np.hstack([inputs["attention_mask"], np.ones_like(tokens)]),
        "position_ids": inputs["position_ids"][:, -1:] + np.arange(1, count + 1),
        **{f"past_key_values.{slot}": outputs[f"present.{slot}"] for slot in slots},
    }


def cache_slots(config: transformers.PreTrainedConfig) -> list[str]:
    layers = range(config.num_hidden_layers)
    return [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]


def first_step(source: str, config: transformers.PreTrainedConfig, prompts: list[str]) -> Arrays:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    tokens = tokenizer(prompts, padding=True, return_tensors="np")
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    empty = np.zeros(
        (len(prompts), heads, 0, config.hidden_size // config.num_attention_heads), "f4"
    )
    return {
        **tokens,
        "position_ids": (tokens["attention_mask"].cumsum(axis=1) - 1).clip(min=0),
        **{f"past_key_values.{slot}": empty for slot in cache_slots(config)},
    }


def second_step(source: str, model: Path, prompt: str) -> Arrays:
    """The inputs for the token that the model chooses after a prompt."""
    config = transformers.AutoConfig.from_pretrained(source)
    inputs = first_step(source, config, [prompt])
    outputs = reference_outputs(model, taken_by(model, inputs))
    return next_step(
        inputs, outputs, cache_slots(config), outputs["logits"][:, -1:].argmax(axis=-1)
    )


def gpt2(source: str, path: Path) -> Arrays:
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    slots = cache_slots(model.config)
    module, interface = CachedDecoder(model), cached_interface(slots)
    prompts = ["The lighthouse keeper climbed the stairs every evening and", "Interest rates rose"]
    prefill = first_step(source, model.config, prompts)
    outputs = export.torch_outputs(module, interface, prefill)
    decode = next_step(prefill, outputs, slots, outputs["logits"][:, -1:].argmax(axis=-1))
    # Trace several tokens on a filled cache: a trace would keep the other cases' shortcuts.
    general = next_step(prefill, outputs, slots, prefill["input_ids"][:, -3:])
    samples = [general, prefill, decode, first_step(source, model.config, SENTENCES[:1])]
    export.with_torchscript(module, interface, samples, path, opset=14)
    return decode
