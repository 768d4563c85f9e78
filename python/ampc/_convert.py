import os
from typing import Unpack

from . import _native
from ._model import Model, Source
from ._options import ConvertOptions, Options, Path, Samples


def convert(
    model: Source,
    output: Path | None = None,
    *,
    calibrate: Samples | None = None,
    **options: Unpack[ConvertOptions],
) -> Model:
    """Return the mixed-precision form of a model, and write it to `output` if that is given.

    With `calibrate`, it measures ranges on those samples and meets the `tolerance`.
    """
    settings, original = Options(options), Model(model)
    settings.add_samples("calibrate", calibrate, original.inputs)
    original._check_paths(settings, output)
    mixed = _native.model_convert(original._handle, settings.handle)
    if output is not None:
        _native.model_save(mixed, os.fsencode(output), settings.handle)
    return Model._of(mixed)
