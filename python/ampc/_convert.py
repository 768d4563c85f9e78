import inspect
import os
import warnings
from typing import Unpack

from . import _native
from ._errors import AccuracyWarning, UsageError
from ._model import Model, Source
from ._options import ConvertOptions, Options, Path, Samples


def warn_of_probe(mixed: Model) -> None:
    """Tell what the probe could not repair, at the line that called the package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    summary = mixed.summary()
    for text in summary["idle_rules"]:
        warnings.warn(text, stacklevel=level)
    for entry in (summary["probe"] or {}).get("warnings", ()):
        warnings.warn(entry["text"], AccuracyWarning, stacklevel=level)


def convert(
    model: Source,
    output: Path | None = None,
    *,
    calibrate: Samples | None = None,
    **options: Unpack[ConvertOptions],
) -> Model:
    """Return the mixed-precision form of a model, and write it to `output` if that is given.

    With `calibrate`, it measures ranges on those samples and meets the `tolerance`. Without, it
    measures on made-up inputs unless `probe` is false, and warns of what it cannot repair.
    """
    if options.get("target") not in (None, "portable", "onnxruntime"):
        raise UsageError(f"target: {options['target']!r} is not portable or onnxruntime")
    settings, original = Options(options), Model(model)
    settings.add_samples("calibrate", calibrate, original.inputs)
    original._check_paths(settings, output)
    mixed = Model._of(_native.model_convert(original._handle, settings.handle))
    if output is not None:
        _native.model_save(mixed._handle, os.fsencode(output), settings.handle)
    warn_of_probe(mixed)
    return mixed
