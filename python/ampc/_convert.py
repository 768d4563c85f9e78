import inspect
import json
import os
import warnings
from typing import Any, Unpack

from . import _native
from ._errors import AccuracyWarning, UsageError
from ._model import Model, Source
from ._options import ConvertOptions, Options, Path, Samples


def warn(text: str, category: type[Warning]) -> None:
    """At the line that called the package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(text, category, stacklevel=level)


def warn_of_summary(summary: dict[str, Any], prefix: str = "") -> None:
    """Tell of rules without effect, and of what the probe could not repair."""
    for text in summary["idle_rules"]:
        warn(prefix + text, UserWarning)
    for entry in (summary["probe"] or {}).get("warnings", ()):
        warn(prefix + entry["text"], AccuracyWarning)


def warn_of_probe(mixed: Model) -> None:
    warn_of_summary(mixed.summary())


def check_target(options: ConvertOptions) -> None:
    if options.get("target") not in (None, "portable", "onnxruntime"):
        raise UsageError(f"target: {options['target']!r} is not portable or onnxruntime")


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
    check_target(options)
    settings, original = Options(options), Model(model)
    settings.add_samples("calibrate", calibrate, original.inputs)
    original._check_paths(settings, output)
    mixed = Model._of(_native.model_convert(original._handle, settings.handle))
    if output is not None:
        _native.model_save(mixed._handle, os.fsencode(output), settings.handle)
    warn_of_probe(mixed)
    return mixed


def convert_folder(
    folder: Path, output: Path, *, calibrate: Path | None = None, **options: Unpack[ConvertOptions]
) -> dict[str, Any]:
    """Convert each model of a pipeline into the folder `output`, and copy its other files.

    Returns what `ampc convert FOLDER --json` prints. `calibrate` is a folder with data named after
    the models.
    """
    if calibrate is not None and not isinstance(calibrate, str | os.PathLike):
        raise TypeError("calibrate is the path of a folder with data named after the models")
    check_target(options)
    settings = Options({"calibrate": calibrate, **options})
    text = _native.folder_convert(os.fsencode(folder), os.fsencode(output), settings.handle)
    report = dict(json.loads(text))
    for summary in report["models"]:
        warn_of_summary(summary, f"{summary['path']}: ")
    return report
