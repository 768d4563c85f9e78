"""A stand-in for the module of this name in onnxconverter-common."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._errors import UsageError
from ._model import Model
from ._options import Options, Path
from ._validate import CPU, Feed, Search, Test, are_close


def is_another_models(name: str, target: str) -> bool:
    if not os.path.exists(os.path.join(os.path.dirname(target), name)):
        return False
    if not os.path.exists(target):
        return True
    import onnx

    weights = onnx.load(target, load_external_data=False).graph.initializer
    return all(entry.value != name for tensor in weights for entry in tensor.external_data)


def location_for(target: str, given: str | None) -> str:
    """Writing over another model's data would leave that model loadable, and wrong."""
    own = f"{os.path.basename(target)}.data"
    for name in ["fp16_tensor.data", own] if given is None else [given]:
        if not is_another_models(name, target):
            return name
    raise UsageError(
        f"{name} is there already, and is not the data of {target}; give another location"
    )


def auto_convert_mixed_precision_model_path(
    source_model_path: Path,
    input_feed: Feed,
    target_model_path: Path,
    provider: str | Sequence[Any] | None,
    location: str | None = None,
    customized_validate_func: Test | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    keep_io_types: bool | Iterable[str] = True,
    verbose: bool = False,
) -> None:
    """Write a model of any size with as much in fp16 as keeps its outputs acceptable.

    Its outputs on `input_feed` must pass `customized_validate_func(original_outputs, new_outputs)`
    or, without one, `numpy.allclose` with `rtol` (1e-3) and `atol` (1e-5). They are tested on
    onnxruntime's `provider`, a list as its sessions take. If no conversion passes, ValueError is
    raised and no model is written. The weights go beside the model, in the file `location`
    (fp16_tensor.data). `verbose` prints a line for each conversion that is tried.
    """
    if not isinstance(source_model_path, str | os.PathLike):
        raise TypeError("source_model_path is a path; auto_convert_mixed_precision takes a model")
    if not isinstance(input_feed, Mapping):
        raise UsageError("input_feed is a dict from the inputs' names to arrays")
    if not os.path.exists(source_model_path):
        raise UsageError(f"source_model_path {os.fspath(source_model_path)} does not exist")
    test = customized_validate_func or functools.partial(
        are_close, rtol=1e-3 if rtol is None else rtol, atol=1e-5 if atol is None else atol
    )
    providers = [provider] if isinstance(provider, str) else provider or [CPU]
    location = location_for(os.fspath(target_model_path), location)

    original = Model(source_model_path)
    folder = os.path.dirname(target_model_path) or "."
    os.makedirs(folder, exist_ok=True)
    original._check_paths(Options({"external_data": location}), target_model_path)

    def say(line: str) -> None:
        if verbose:
            print(line, flush=True)

    mixed = Search(original, input_feed, test, keep_io_types, providers, folder, say).run()
    mixed.save(target_model_path, external_data=location)
    say(f"wrote {os.fspath(target_model_path)}")
