"""Keyword arguments as the library's options, which it alone checks and interprets."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

import numpy as np

import ampc

from . import _native
from ._arrays import Inputs, give_all
from ._errors import UsageError, note

if TYPE_CHECKING:
    from ._model import Port

Path: TypeAlias = str | os.PathLike[str]
# A path as the command takes it, one sample, or several.
Samples: TypeAlias = Path | Inputs | Iterable[Inputs]
Rules: TypeAlias = str | Iterable[str]
# Inputs and the outputs that they are fed from.
Pairs: TypeAlias = Mapping[str, str] | str
# For all outputs, by their names or globs, or as the command takes it.
Tolerance: TypeAlias = float | Mapping[str, float] | str


class Limits(TypedDict, total=False):
    threads: int | None
    timeout: float | None
    max_memory: int | str | None


class RunOptions(Limits, total=False):
    guard: bool | None


class CallOptions(Limits, total=False):
    on_progress: Callable[[str, int, int], object] | None


class PolicyOptions(CallOptions, total=False):
    policy: str | None
    allow: Rules | None
    follow: Rules | None
    deny: Rules | None
    plan: Path | None


class RunningPolicyOptions(PolicyOptions, total=False):
    dtype: Literal["fp16", "bf16", "auto"] | None
    arithmetic: Literal["auto", "fp32", "half"] | None


class ConvertOptions(PolicyOptions, total=False):
    dtype: Literal["fp16", "bf16", "fp32"] | None
    target: Literal["portable", "onnxruntime"] | None
    half_inputs: Rules | None
    half_outputs: Rules | None
    opset: int | None
    external_data: str | None
    tolerance: Tolerance | None
    probe: bool | None
    no_probe: bool | None


class CheckOptions(CallOptions, total=False):
    tolerance: Tolerance | None
    shape: Rules | None
    quick: bool | None


class SessionOptions(RunningPolicyOptions, RunOptions, total=False):
    strict: bool | None
    last_position: bool | None


class CacheOptions(TypedDict, total=False):
    cache: Literal["auto", "fp32", "fp16", "bf16"] | None
    max_length: int | None


class StateOptions(CacheOptions, total=False):
    state: Pairs | None


class GenerateOptions(CacheOptions, RunOptions, total=False):
    state: "ampc.State | Pairs | None"
    max_tokens: int | None
    stop: int | Iterable[int] | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    input: Path | Inputs | None
    prefill_chunk: int | None
    record: Path | None


class ScaleOptions(TypedDict, total=False):
    loss_scale: Literal["dynamic", "none"] | float | None
    initial_scale: float | None
    scale_factor: float | None
    scale_period: int | None
    min_scale: float | None
    max_scale: float | None


class TrainOptions(RunningPolicyOptions, ScaleOptions, total=False):
    target: str | None
    loss_on: str | None
    label_smoothing: float | None
    freeze: Rules | None
    train: Rules | None
    no_tie: bool | None
    no_untie: bool | None
    new_head: int | None
    pool: Literal["auto", "mean", "first", "none"] | None
    lora: int | None
    lora_alpha: float | None
    lora_on: Rules | None
    save_adapters: Path | None
    no_decay: Rules | None
    optimizer: Literal["sgd", "adam", "adamw"] | None
    lr: float | None
    momentum: float | None
    weight_decay: float | None
    beta1: float | None
    beta2: float | None
    epsilon: float | None
    clip_norm: float | None
    accumulate: int | None
    warmup: int | None
    schedule: str | None
    steps: int | None
    epochs: int | None
    batch_size: int | None
    no_shuffle: bool | None
    no_group_by_length: bool | None
    keep_best: bool | None
    recompute: bool | None
    seed: int | None
    log: Path | None
    profile: bool | None
    checkpoint: Path | None
    checkpoint_every: int | None
    resume: Path | None


def spellings(value: object) -> list[bytes]:
    """What to set a key to, in turn."""
    if value is None:
        return []
    if isinstance(value, bool | np.bool_):
        return [b"true" if value else b"false"]
    if isinstance(value, str | bytes | os.PathLike):
        return [os.fsencode(value)]
    if isinstance(value, Mapping):
        pairs = (f"{name}={number}" for name, number in value.items())
        return spellings(pair.replace(",", r"\x2c") for pair in pairs)
    if isinstance(value, Iterable):
        return [text for item in value for text in spellings(item)]
    return [str(value).encode()]


class Options:
    """Keep it for as long as anything that was made with it, since it holds the callbacks."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        on_step: Callable[[Any], object] | None = None,
        on_note: Callable[[bytes], object] = note,
    ) -> None:
        self.callbacks = on_note, settings.get("on_progress"), on_step
        self.handle = _native.options_new(*self.callbacks)
        for key, value in settings.items():
            if key != "on_progress":
                self.set(key.replace("_", "-"), value)

    def set(self, key: str, value: object) -> None:
        for text in spellings(value):
            _native.options_set(self.handle, key, text)

    def add_samples(self, key: str, samples: Samples | None, ports: Sequence["Port"]) -> None:
        if samples is None or isinstance(samples, str | os.PathLike):
            self.set(key, samples)
            return
        count = 0
        for sample in [samples] if isinstance(samples, Mapping | np.ndarray) else samples:
            _native.options_add_sample(self.handle, give_all(sample, ports))
            count += 1
        if count == 0:  # which the library could not tell from no wish for data
            raise UsageError("there are no samples")
