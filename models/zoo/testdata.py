"""Reference results from onnxruntime, and ONNX's test-data layout."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper
from onnx.helper import tensor_dtype_to_np_dtype as to_dtype

Arrays = Mapping[str, NDArray[Any]]
CALIBRATION_SAMPLES = 8  # the others are held out


def session_of(model: Path) -> onnxruntime.InferenceSession:
    """The graph as written: no fusion or folding changes its rounding."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def taken_by(model: Path, inputs: Arrays) -> Arrays:
    """Those of the inputs that the model has, in its types."""
    return {
        value.name: inputs[value.name].astype(to_dtype(value.type.tensor_type.elem_type))
        for value in onnx.load(model, load_external_data=False).graph.input
    }


def reference_outputs(model: Path, inputs: Arrays) -> Arrays:
    session = session_of(model)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(inputs)), strict=True))


def write(model: Path, inputs: Arrays) -> None:
    """Write test_data_set_0 beside the model, numbered in the graph's order."""
    graph = onnx.load(model, load_external_data=False).graph
    folder = model.parent / "test_data_set_0"
    folder.mkdir()
    inputs = taken_by(model, inputs)
    arrays = {**inputs, **reference_outputs(model, inputs)}
    for stem, values in (("input", graph.input), ("output", graph.output)):
        for number, value in enumerate(values):
            tensor = numpy_helper.from_array(arrays[value.name], value.name)
            onnx.save_tensor(tensor, folder / f"{stem}_{number}.pb")


def write_samples(folder: Path, samples: Mapping[str, Arrays]) -> None:
    """Write a folder with a NAME.npz for each sample, whole or not at all."""
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        staged = Path(scratch, folder.name)
        for name, sample in samples.items():
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            np.savez(staged / f"{name}.npz", allow_pickle=False, **sample)
        staged.rename(folder)
