"""Converting until the results pass the caller's own test, which calibration knows nothing of.

Calibration meets a bound on the relative L2 error. So that bound is tightened for the outputs that
fail, until the test passes, and then loosened again as far as a few more tries allow.
"""

import importlib
import importlib.util
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._convert import warn
from ._errors import AccuracyWarning, InaccurateError, InvalidError, UnsupportedError, UsageError
from ._model import Model
from ._options import Options, Path
from ._session import Session
from .float16 import DEFAULT_OP_BLOCK_LIST, _shared_settings

Feed: TypeAlias = Mapping[str, Any]
# Takes the outputs of the original and of the conversion, each in the model's order.
Test: TypeAlias = Callable[[list[Any], list[Any]], object]
Runner: TypeAlias = Callable[[Model], list[Any]]

CPU = "CPUExecutionProvider"
LOOSEST, STEP, REFINEMENTS = 1.0, 4, 2


class ValidationError(InaccurateError, ValueError):
    """No conversion passes. onnxconverter-common raises a ValueError for that."""


def are_close(first: Any, second: Any, rtol: float, atol: float) -> bool:
    """`numpy.allclose`, without broadcasting, and for sequences, maps and strings too."""
    if isinstance(first, Mapping):
        return first.keys() == second.keys() and all(
            are_close(first[key], second[key], rtol, atol) for key in first
        )
    if isinstance(first, list):
        return len(first) == len(second) and all(
            are_close(a, b, rtol, atol) for a, b in zip(first, second, strict=True)
        )
    if np.asarray(first).dtype.kind not in "fiub":
        return bool(np.array_equal(first, second))
    return np.shape(first) == np.shape(second) and bool(np.allclose(first, second, rtol, atol))


def fitted(feed: Feed, model: Model) -> dict[str, Any]:
    """The feed, in fp16 for the inputs that have become so."""
    halves = {port.name for port in model.inputs if port.dtype == "fp16" and not port.is_sequence}
    return {
        name: np.asarray(value, np.float16) if name in halves and value is not None else value
        for name, value in feed.items()
    }


def strict_runner(feed: Feed) -> Runner:
    """It rounds every half tensor as a GPU does, which onnxruntime's CPU provider does not."""
    return lambda model: list(Session(model, strict=True).run(fitted(feed, model)).values())


def onnxruntime_runner(feed: Feed, providers: Sequence[Any], folder: Path | None) -> Runner:
    onnxruntime = importlib.import_module("onnxruntime")
    available = onnxruntime.get_available_providers()
    for provider in providers:
        # onnxruntime would take the CPU instead, and the result would be untested where it runs.
        if (name := provider if isinstance(provider, str) else provider[0]) not in available:
            raise UsageError(f"this onnxruntime has no {name}, but only {', '.join(available)}")

    def run(model: Model) -> list[Any]:
        with tempfile.TemporaryDirectory(prefix=".ampc-", dir=folder) as scratch:
            path = os.path.join(scratch, "model.onnx")
            model.save(path, external_data="model.onnx.data")  # which works at any size
            session = onnxruntime.InferenceSession(path, providers=list(providers))
            return list(session.run(None, fitted(feed, model)))

    return run


class Search:
    def __init__(
        self,
        original: Model,
        feed: Feed,
        test: Test,
        keep_io_types: bool | Iterable[str],
        providers: Sequence[Any] = (CPU,),
        folder: Path | None = None,
        say: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.original, self.feed, self.test, self.say = original, feed, test, say
        self.settings = _shared_settings(keep_io_types, DEFAULT_OP_BLOCK_LIST)
        self.judges: dict[str, tuple[Runner, list[Any]]] = {}
        self.culprits: set[str] = set()  # the outputs that have failed the test
        self.unsupported: UnsupportedError | None = None
        has_onnxruntime = importlib.util.find_spec("onnxruntime") is not None
        if not has_onnxruntime and list(providers) != [CPU]:
            raise UsageError(f"testing the result on {list(providers)} needs onnxruntime")
        try:
            self.add_judge("ampc", strict_runner(feed))
        except UnsupportedError as error:
            if not has_onnxruntime:
                raise
            self.unsupported = error
        if has_onnxruntime:
            self.add_judge("onnxruntime", onnxruntime_runner(feed, providers, folder))

    def add_judge(self, name: str, run: Runner) -> None:
        expected = run(self.original)
        if not self.test(expected, expected):
            raise ValidationError(
                "the validation fails on the original model's own outputs, so no conversion can "
                "pass it; do they hold a NaN?"
            )
        self.judges[name] = run, expected

    def blame(self, wanted: list[Any], got: list[Any]) -> None:
        """Find the outputs that fail the test each by itself. If none does, all share the blame."""
        names = [port.name for port in self.original.outputs]
        self.culprits |= {
            name
            for i, name in enumerate(names)
            if len(names) > 1 and not self.test(wanted, [*wanted[:i], got[i], *wanted[i + 1 :]])
        } or set(names)

    def passes(self, mixed: Model, description: str) -> bool:
        failure = None
        for name, (run, wanted) in self.judges.items():
            if not self.test(wanted, got := run(mixed)):
                failure = name
                self.blame(wanted, got)
                break
        nodes = mixed.summary()["nodes"]
        verdict = f"fails in {failure}" if failure else "passes"
        self.say(
            f"{description}: {nodes['half']} nodes in fp16, {nodes['fp32']} in fp32; {verdict}"
        )
        return not failure

    def convert(self, feed: Feed | None, **settings: object) -> Model:
        options = Options({**self.settings, **settings})
        options.add_samples("calibrate", feed, self.original.inputs)
        return Model._of(_native.model_convert(self.original._handle, options.handle))

    def attempt(self, tolerance: float) -> tuple[Model | None, float | None]:
        """The conversion if it passes, and its error if not. Neither, if it is out of reach."""
        bounds = {re.sub(r"([*?\[\\])", r"\\\1", name): tolerance for name in self.culprits}
        try:
            mixed = self.convert(self.feed, tolerance=[LOOSEST, bounds])
        except (InaccurateError, InvalidError):  # the second for a NaN, which the test may accept
            self.say(f"tolerance {tolerance:.1e}: out of reach")
            return None, None
        if self.passes(mixed, f"tolerance {tolerance:.1e}"):
            return mixed, None
        outputs = mixed.summary()["accuracy"]["outputs"]
        return None, max((o["error"] for o in outputs if o["name"] in self.culprits), default=0)

    def uncalibrated(self, policy: str) -> Model | None:
        mixed = self.convert(None, policy=policy, probe=False)
        return mixed if self.passes(mixed, f"uncalibrated, {policy}") else None

    def calibrated(self) -> Model | None:
        best, too_loose = self.attempt(LOOSEST)
        tight = 0.0
        while too_loose:
            tight = too_loose / STEP
            best, error = self.attempt(tight)
            if error is None:
                break
            too_loose = min(error, tight)
        for _ in range(REFINEMENTS):
            if not too_loose or not 0 < tight < too_loose:
                break
            middle = math.sqrt(tight * too_loose)
            mixed, error = self.attempt(middle)
            if error is None:
                best, tight = mixed or best, middle
            else:
                too_loose = min(error, middle)
        return best

    def run(self) -> Model:
        """The conversion with the most in fp16 that was seen to pass."""
        if self.unsupported:
            mixed = self.convert(None, probe=False)
            if not self.passes(mixed, "uncalibrated"):
                raise UnsupportedError(
                    "the plain conversion fails the validation, and ampc cannot search for a "
                    f"better one: {self.unsupported}"
                )
            return mixed
        # If this one fails, the search would be in vain.
        widest = self.convert(None, policy="f32", probe=False)
        if not self.passes(widest, "all in fp32"):
            is_rounded = (widest.inputs, widest.outputs) != (
                self.original.inputs,
                self.original.outputs,
            )
            raise ValidationError(
                "the validation fails even with every node in fp32"
                + (
                    ", since the inputs and outputs are rounded to fp16; pass keep_io_types=True, "
                    "or allow a larger error"
                    if is_rounded
                    else "; does the model give the same outputs each time?"
                )
            )
        best = self.calibrated() or self.uncalibrated("c=f16") or self.uncalibrated("c=f32")
        best = best or widest
        summary = best.summary()
        if not summary["nodes"]["half"] and not summary["weight_elements"]["half"]:
            warn("all stays in fp32, since nothing in fp16 passes the validation", AccuracyWarning)
        return best
