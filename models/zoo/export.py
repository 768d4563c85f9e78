"""Export a PyTorch module with either exporter, and prove that the file computes the same."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from .testdata import Arrays, reference_outputs

TOLERANCE = 1e-4

# The names of each tensor's dynamic axes, with the tensors in the graph's order.
Axes = Mapping[str, Mapping[int, str]]


@dataclass(frozen=True)
class Interface:
    inputs: Axes
    outputs: Axes

    def arguments(self, sample: Arrays) -> tuple[Tensor, ...]:
        return tuple(torch.tensor(sample[name]) for name in self.inputs)


class Positional(nn.Module):  # type: ignore[misc]
    """A transformers model with plain tensors in and out, in the interface's order."""

    def __init__(self, model: nn.Module, interface: Interface, **options: bool) -> None:
        super().__init__()
        self.model = model
        self.input_names = list(interface.inputs)
        self.output_names = list(interface.outputs)
        self.options = options

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.input_names, inputs, strict=True)), **self.options)
        return tuple(result[name] for name in self.output_names)


def with_torchscript(
    module: nn.Module,
    interface: Interface,
    samples: Sequence[Arrays],
    path: Path,
    *,
    opset: int,
    fold_constants: bool = True,
) -> None:
    """Trace the first sample with `dynamo=False`, and verify on all."""
    with warnings.catch_warnings():
        # The tracer warns of each value that it bakes in; `verify` shows whether one matters.
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module.eval(),
            interface.arguments(samples[0]),
            path,
            input_names=list(interface.inputs),
            output_names=list(interface.outputs),
            dynamic_axes={**interface.inputs, **interface.outputs},
            opset_version=opset,
            do_constant_folding=fold_constants,
            dynamo=False,
        )
    verify(module, interface, samples, path)


def with_dynamo(
    module: nn.Module, interface: Interface, samples: Sequence[Arrays], path: Path, *, opset: int
) -> None:
    """Trace the first sample with `dynamo=True`, and verify on all.

    A dynamic axis needs a length of at least 2 in the first sample.
    """
    shapes = tuple(dict(axes) for axes in interface.inputs.values())
    torch.onnx.export(
        module.eval(),
        interface.arguments(samples[0]),
        path,
        input_names=list(interface.inputs),
        output_names=list(interface.outputs),
        dynamic_shapes=(shapes,) if isinstance(module, Positional) else shapes,
        opset_version=opset,
        external_data=False,
        verbose=False,
        dynamo=True,
    )
    verify(module, interface, samples, path)


def torch_outputs(module: nn.Module, interface: Interface, sample: Arrays) -> Arrays:
    with torch.no_grad():
        result = module.eval()(*interface.arguments(sample))
    tensors = (result,) if isinstance(result, Tensor) else result
    return {name: t.numpy() for name, t in zip(interface.outputs, tensors, strict=True)}


def verify(module: nn.Module, interface: Interface, samples: Sequence[Arrays], path: Path) -> None:
    """Hold the file against PyTorch. Samples of other shapes show that the axes are dynamic."""
    for number, sample in enumerate(samples):
        exported = reference_outputs(path, sample)
        for name, expected in torch_outputs(module, interface, sample).items():
            got, where = exported[name], f"{name} of sample {number}"
            if got.shape != expected.shape:
                raise ValueError(f"{where} has shape {got.shape}; PyTorch gives {expected.shape}")
            error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
            if not error <= TOLERANCE:  # NaN fails too
                raise ValueError(f"{where} is {error:.2g} from PyTorch's, over {TOLERANCE:g}")
