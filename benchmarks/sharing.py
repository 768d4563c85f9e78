"""Time two busy processes on the same cores beside one alone, and what allowing for that costs."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from common import BUILD, describe_build, describe_machine, in_turns, print_row, ratios, spread
from engines import Engine, Worker
from workloads import Workload, workload_of

LAYERS, ROWS, WIDTH = 200, 16, 128  # each layer takes microseconds
SPINNING = {"GOMP_SPINCOUNT": "300000"}  # libgomp's default, which ampc then leaves alone


def save_small_layers(path: Path) -> Workload:
    rng = np.random.default_rng(0)
    weight = numpy_helper.from_array(np.linalg.qr(rng.standard_normal((WIDTH, WIDTH), "f"))[0], "w")
    nodes = [helper.make_node("MatMul", [f"x{i}", "w"], [f"x{i + 1}"]) for i in range(LAYERS)]
    x, y = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [ROWS, WIDTH])
        for i in (0, LAYERS)
    )
    graph = helper.make_graph(nodes, "layers", [x], [y], [weight])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return Workload(f"{LAYERS} small products", "", {"x0": rng.standard_normal((ROWS, WIDTH), "f")})


def time_together(workers: list[Worker], duration: float) -> float:
    """The slowest one's mean seconds for a run. A median would hide the stalls."""
    time.sleep(0.1)
    for worker in workers:
        worker.pipe.send(duration)
    return max(statistics.fmean(worker.pipe.recv()) for worker in workers)


def measure(workload: Workload, path: Path | None, options: argparse.Namespace) -> None:
    def start() -> Worker:
        return Worker(Engine("ampc", "fp32", options.build), workload, options.threads, path)

    with mock.patch.dict(os.environ, SPINNING):
        spinning = start()
    # The lone one is not of the pair, which may go on sleeping for seconds after its turn.
    groups = [[spinning], [start()], [start(), start()]]
    plain, alone, shared = in_turns(
        groups, lambda group: time_together(group, options.seconds), options.rounds
    )
    for worker in (worker for group in groups for worker in group):
        worker.close()
    milliseconds = f"{1e3 * statistics.median(alone):.2f}"
    print_row(
        workload.model, milliseconds, spread(ratios(plain, alone)), spread(ratios(alone, shared))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["small", "mobilenetv2", "bert-base"])
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=BUILD)
    parser.add_argument("--threads", type=int, default=2, help="and as many cores")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of a turn")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])

    print(describe_machine())
    print(f"{describe_build(options.build)} on {options.threads} threads and as many cores")
    print(f"Speeds: the median (range) of {options.rounds} rounds\n")
    headings = "Alone, ms", "Alone, over always spinning", "Each of two, over alone"
    print_row("Work", *headings, is_heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        small = Path(scratch, "model.onnx")
        for model in options.models:
            if model == "small":
                measure(save_small_layers(small), small, options)
            else:
                measure(workload_of(model), None, options)


if __name__ == "__main__":
    main()
