"""Measure what ten times the size costs, in whole processes on one thread.

Time is CPU time, which a busy machine disturbs least. A ratio of about 10 is linear growth.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from common import AMPC, cost_of, describe_machine, in_turns, print_row, ratios, spread

Commands = dict[str, list[object]]
Dims = list[int | str]
RANDOM = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1) -> NDArray[np.float32]:
    return RANDOM.normal(0, scale, shape).astype(np.float32)


def save_model(
    folder: Path,
    nodes: list[onnx.NodeProto],
    inputs: dict[str, Dims],
    outputs: dict[str, Dims],
    **weights: NDArray[np.float32],
) -> Path:
    ins, outs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name, dims in ports]
        for ports in (inputs.items(), outputs.items())
    )
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "growth", ins, outs, constants)
    path = folder / "model.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def save_layer(folder: Path, width: int, batch: int | str = "N") -> Path:
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    return save_model(folder, nodes, {"x": [batch, width]}, {"y": [batch, 4]}, w=normal(width, 4))


def commands_for(model: Path, data: Path, *names: str) -> Commands:
    out = model.with_name("out.onnx")
    commands: Commands = {
        "run": ["run", model, "--input", data, "-o", model.with_name("out.npz")],
        "check": ["check", model, model, "--input", data],
        "--calibrate": ["convert", model, "--calibrate", data, "-o", out],
        "train": ["train", model, "--data", data, "--loss=mse", "--loss-scale=none", "-o", out],
    }
    return {name: commands[name] for name in names}


def ports(folder: Path, count: int) -> Commands:
    """Each input has a layer and an output of its own. The first output is their mean."""
    xs, ys = ([f"{letter}{i}" for i in range(count)] for letter in "xy")
    nodes = [helper.make_node("MatMul", [x, "w"], [y]) for x, y in zip(xs, ys, strict=True)]
    nodes.append(helper.make_node("Mean", ys, ["mean"]))
    dims: Dims = ["N", 4]
    inputs, outputs = dict.fromkeys(xs, dims), dict.fromkeys(["mean", *ys], dims)
    model = save_model(folder, nodes, inputs, outputs, w=normal(4, 4))
    np.savez(folder / "data.npz", allow_pickle=False, **{x: normal(2, 4) for x in [*xs, "target"]})
    return commands_for(model, folder / "data.npz", "run", "check", "train")


def training_rows(folder: Path, count: int) -> Commands:
    (data := folder / "data").mkdir()
    np.save(data / "x.npy", normal(count, 64))
    np.save(data / "target.npy", normal(count, 4))
    return commands_for(save_layer(folder, 64), data, "train")


def stacked_rows(folder: Path, count: int) -> Commands:
    np.savez_compressed(folder / "data.npz", x=normal(count, 64))
    return commands_for(save_layer(folder, 64, batch=1), folder / "data.npz", "run", "check")


def sample_folders(folder: Path, count: int) -> Commands:
    for i in range(count):
        (sample := folder / "data" / str(i)).mkdir(parents=True)
        np.save(sample / "x.npy", normal(1, 64))
        np.save(sample / "target.npy", normal(1, 4))
    return commands_for(save_layer(folder, 64), folder / "data", "check", "train")


def lengths(folder: Path, count: int) -> Commands:
    """Convolutions over a spectrogram, and attention. Both counts go up to the same length."""
    nodes = [
        helper.make_node("Conv", ["x", "first"], ["a"], pads=[1] * 4, strides=[2, 1]),
        helper.make_node("Conv", ["a", "second"], ["b"], pads=[1] * 4, strides=[2, 1]),
        helper.make_node("Conv", ["b", "third"], ["c"]),
        helper.make_node("Transpose", ["c"], ["tokens"], perm=[0, 2, 3, 1]),
        helper.make_node("MatMul", ["tokens", "w"], ["query"]),
        helper.make_node("Transpose", ["c"], ["key"], perm=[0, 2, 1, 3]),
        helper.make_node("MatMul", ["query", "key"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["shares"]),
        helper.make_node("MatMul", ["shares", "tokens"], ["y"]),
    ]
    weights = {
        "first": normal(32, 16, 3, 3, scale=1 / 12),
        "second": normal(48, 32, 3, 3, scale=1 / 17),
        "third": normal(64, 48, 1, 1, scale=1 / 7),
        "w": normal(64, 64, scale=1 / 64),
    }
    model = save_model(folder, nodes, {"x": [1, 16, 8, "L"]}, {"y": [1, 2, "L", 64]}, **weights)
    (data := folder / "data").mkdir()
    for length in np.linspace(17, 516, count).round().astype(int):
        np.save(data / f"{length}.npy", normal(1, 16, 8, length))
    return commands_for(model, data, "--calibrate")


class Growth(NamedTuple):
    what: str
    size: int  # the smaller
    prepare: Callable[[Path, int], Commands]


GROWTHS = {
    "ports": Growth("inputs and outputs", 2_000, ports),
    "rows": Growth("training rows", 200_000, training_rows),
    "stacked": Growth("stacked samples", 3_400, stacked_rows),
    "folders": Growth("sample folders", 3_400, sample_folders),
    "lengths": Growth("different lengths", 50, lengths),
}


def cells(sides: list[list[float]], digits: int) -> Iterator[str]:
    small, large = sides
    yield " / ".join(f"{statistics.median(side):.{digits}f}" for side in (small, large))
    yield spread(ratios(large, small))


def measure(growth: Growth, scratch: Path, ampc: Path, rounds: int) -> None:
    sizes = growth.size, 10 * growth.size
    small, large = (growth.prepare(Path(tempfile.mkdtemp(dir=scratch)), size) for size in sizes)
    for name in small:
        sides = in_turns(
            [small[name], large[name]],
            lambda words: cost_of(ampc, *words, "--threads=1", "--quiet"),
            rounds,
        )
        print_row(
            f"`{name}`, {sizes[0]:,} / {sizes[1]:,} {growth.what}",
            *cells([[cost.cpu_seconds for cost in side] for side in sides], digits=2),
            *cells([[cost.megabytes for cost in side] for side in sides], digits=0),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GROWTHS, action="append")
    parser.add_argument("--ampc", type=Path, default=AMPC)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print(describe_machine(), end="\n\n")
    print_row("Work", "CPU seconds", "Ratio", "Peak MB", "Ratio", is_heading=True)
    for name in options.only or GROWTHS:
        with tempfile.TemporaryDirectory() as scratch:
            measure(GROWTHS[name], Path(scratch), options.ampc, options.rounds)


if __name__ == "__main__":
    main()
