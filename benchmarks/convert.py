"""Time `ampc convert` as a whole process: on BERT-base beside its peers, and on huge models."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from common import AMPC, Cost, cost_of, describe_machine, print_row, ratios, spread
from workloads import onnx_file

PEER = """
import sys, warnings, onnx
from {} import convert_float_to_float16
warnings.simplefilter("ignore")
onnx.save(convert_float_to_float16(onnx.load(sys.argv[1]), keep_io_types=True), sys.argv[2])
"""
PEERS = {
    "onnxconverter-common": "onnxconverter_common.float16",
    "onnxruntime's converter": "onnxruntime.transformers.float16",
}


def load_seconds(model: Path) -> float:
    """In this process, so without Python's start and the import."""
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    seconds = time.perf_counter() - start
    del session
    return seconds


def compare_with_peers(scratch: Path, rounds: int) -> None:
    model, result = onnx_file("bert-base"), scratch / "result.onnx"
    commands: dict[str, list[str | Path]] = {
        "ampc": [AMPC, "convert", model, "-o", result, "--quiet"],
        "ampc --no-probe": [AMPC, "convert", model, "-o", result, "--quiet", "--no-probe"],
        **{
            name: [sys.executable, "-c", PEER.format(module), model, result]
            for name, module in PEERS.items()
        },
        "cp": ["cp", model, result],
    }
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    loading = []
    for _ in range(rounds):  # in turns, so that all see the same machine
        for name, command in commands.items():
            costs[name].append(cost_of(*command))
            result.unlink()
        loading.append(load_seconds(model))
    print_row("BERT-base", "Seconds", "Peak MB", "Times ampc's", is_heading=True)
    ours = [cost.seconds for cost in costs["ampc"]]
    for name, measured in costs.items():
        seconds, _, megabytes = zip(*measured, strict=True)
        print_row(
            name,
            f"{statistics.median(seconds):.2f}",
            f"{max(megabytes):.0f}",
            spread(ratios(seconds, ours)),
        )
    median = f"{statistics.median(loading):.2f}"
    print_row("onnxruntime, only loading it", median, "", spread(ratios(loading, ours)))


def save_chain(path: Path, weights: list[TensorProto], layers: int) -> None:
    """Four nodes in each layer, of every precision class. The layers take turns at the weights."""
    nodes = []
    for i in range(layers):
        nodes += [
            helper.make_node("MatMul", [f"x{i}", weights[i % len(weights)].name], [f"product{i}"]),
            helper.make_node("Relu", [f"product{i}"], [f"relu{i}"]),
            helper.make_node("Add", [f"relu{i}", f"x{i}"], [f"sum{i}"]),
            helper.make_node("Softmax", [f"sum{i}"], [f"x{i + 1}"]),
        ]
    x, y = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, weights[0].dims[0]])
        for i in (0, layers)
    )
    graph = helper.make_graph(nodes, "chain", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def save_heavy_chain(path: Path, layers: int) -> None:
    """Each layer has 50 MB of external weights."""
    side = 3536
    data = np.random.default_rng(0).standard_normal((side, side), "f").tobytes()
    weights = []
    with path.with_name("weights.bin").open("wb") as file:
        for i in range(layers):
            weight = TensorProto(
                name=f"w{i}",
                data_type=TensorProto.FLOAT,
                dims=[side, side],
                data_location=TensorProto.EXTERNAL,
            )
            for key, value in (
                ("location", "weights.bin"),
                ("offset", file.tell()),
                ("length", len(data)),
            ):
                weight.external_data.add(key=key, value=str(value))
            file.write(data)
            weights.append(weight)
    save_chain(path, weights, layers)


def save_long_chain(path: Path, nodes: int) -> None:
    small = numpy_helper.from_array(np.random.default_rng(0).standard_normal((32, 32), "f"), "w")
    save_chain(path, [small], nodes // 4)


HUGE_MODELS: dict[str, Callable[[Path], None]] = {
    "0.5 GB of weights": partial(save_heavy_chain, layers=10),
    "5 GB of weights": partial(save_heavy_chain, layers=100),
    "10,000 nodes": partial(save_long_chain, nodes=10_000),
    "100,000 nodes": partial(save_long_chain, nodes=100_000),
}


def measure_scaling(scratch: Path) -> None:
    model, result = scratch / "model.onnx", scratch / "result.onnx"
    print_row(
        "ampc, best of 3", "Seconds", "Peak MB", "With --no-probe", "Peak MB", is_heading=True
    )
    for name, save in HUGE_MODELS.items():
        save(model)
        cells = []
        for flags in (["--quiet"], ["--quiet", "--no-probe"]):
            cost = min(cost_of(AMPC, "convert", model, "-o", result, *flags) for _ in range(3))
            cells += [f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}"]
        print_row(name, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(describe_machine("onnxconverter-common", "onnxruntime"), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        compare_with_peers(Path(scratch), options.rounds)
        print()
        measure_scaling(Path(scratch))


if __name__ == "__main__":
    main()
