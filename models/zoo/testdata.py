"""Reference results from onnxruntime, and ONNX's test-data layout."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper

Arrays = Mapping[str, NDArray[Any]]


def reference_outputs(model: Path, inputs: Arrays) -> Arrays:
    """The outputs of the graph as written: no fusion or folding changes its rounding."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(inputs)), strict=True))


def write(model: Path, inputs: Arrays) -> None:
    """Write test_data_set_0 beside the model, numbered in the graph's order."""
    graph = onnx.load(model).graph
    folder = model.parent / "test_data_set_0"
    folder.mkdir()
    arrays = {**inputs, **reference_outputs(model, inputs)}
    for stem, values in (("input", graph.input), ("output", graph.output)):
        for number, value in enumerate(values):
            tensor = numpy_helper.from_array(arrays[value.name], value.name)
            onnx.save_tensor(tensor, folder / f"{stem}_{number}.pb")


def write_samples(folder: Path, samples: Sequence[Arrays]) -> None:
    """Write a folder of N.npz, whole or not at all."""
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        staged = Path(scratch, folder.name)
        staged.mkdir()
        for number, sample in enumerate(samples):
            np.savez(staged / f"{number}.npz", allow_pickle=False, **sample)
        staged.rename(folder)
