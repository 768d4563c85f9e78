"""Measure bf16 with half arithmetic: its speed beside its peers', its error, and what bounds it.

The bound is the time of all that is not a product or a convolution, as a share of the fp32 run's.
It and the error can be measured on any CPU. The speed means something only with bf16 units.
"""

import argparse
import re
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from common import (
    BUILD,
    describe_build,
    describe_machine,
    in_turns,
    json_of,
    print_row,
    ratios,
    spread,
)
from engines import Engine, Worker, relative_error
from inference import time_turn
from workloads import workload_of

MODELS, STEPS = ["bert-base", "resnet50"], ["resnet18", "minilm"]
PRODUCTS = re.compile("MatMul|Gemm|Conv|Attention")
PROFILED_RUNS, PROFILED_STEPS = 5, 4


def other_seconds(report: Any) -> float:
    """A training step's include the update, which is no node."""
    nodes = report["profile"]
    whole = report.get("seconds_per_step") or sum(node["ms"] for node in nodes) / 1e3
    return float(whole - sum(node["ms"] for node in nodes if PRODUCTS.search(node["op"])) / 1e3)


def print_speeds(title: str, seconds: list[list[float]], others: list[float]) -> None:
    """`seconds` are those of half arithmetic, of fp32 and of the peer."""
    ours, fp32, _ = seconds
    share = statistics.median(others) / statistics.median(fp32)
    compared = (spread(ratios(theirs, ours)) for theirs in seconds[1:])
    print_row(title, f"{1e3 * statistics.median(ours):.1f}", *compared, f"{share:.1%}")


def measure_inference(model: str, scratch: Path, options: argparse.Namespace) -> list[object]:
    """Prints the speeds, and returns the row of errors."""
    workload, threads = workload_of(model), options.threads
    half = Engine("ampc", "bf16", options.build, arithmetic="half")
    strict = Engine("ampc", "bf16", options.build, strict=True)
    engines = [half, Engine("ampc", "fp32", options.build), Engine("openvino", "bf16"), strict]
    workers = [Worker(engine, workload, threads) for engine in engines]
    seconds = in_turns(workers[:3], time_turn, options.rounds)
    for worker in workers:
        worker.close()

    inputs: dict[str, Any] = workload.inputs
    np.savez(scratch / "inputs.npz", **inputs)
    bench = [options.build / "ampc", "bench", half.file(model), "--input", scratch / "inputs.npz"]
    bench += ["--arithmetic=half", f"--threads={threads}", f"--runs={PROFILED_RUNS}", "--profile"]
    print_speeds(model, seconds, [other_seconds(json_of(*bench)) for _ in range(options.rounds)])
    ours, exact, peer, rounded = (worker.first.output for worker in workers)
    return [model, *(f"{relative_error(y, exact):.2e}" for y in (ours, rounded, peer))]


def loss_and_gradients(command: list[str], scratch: Path) -> list[NDArray[Any]]:
    """After one step, the momentum is the gradient."""
    checkpoint = scratch / "checkpoint"
    flags = ["--steps=1", "--optimizer=sgd", "--momentum=0.5", "--checkpoint", checkpoint]
    loss = json_of(*command, *flags)["loss"]
    tensors = sorted(load_file(checkpoint).items())
    gradients = [tensor.ravel() for name, tensor in tensors if name.startswith("optimizer/")]
    return [np.array([loss]), np.concatenate(gradients)]


def measure_training(name: str, scratch: Path, options: argparse.Namespace) -> list[list[object]]:
    """Prints the speeds, and returns the rows of errors."""
    import torch  # not above, or each worker would import it

    import train

    work, threads = train.WORKS[name], options.threads
    torch.set_num_threads(threads)
    module = train.prepare(work, scratch)
    half, widened = (Engine("ampc", "bf16", options.build, way) for way in ("half", "fp32"))
    fp32 = Engine("ampc", "fp32", options.build)
    rivals: list[Callable[[], train.Turn]] = [
        *(partial(train.ampc_turn, work, scratch, engine, threads) for engine in (half, fp32)),
        partial(train.torch_turn, work, scratch, module, autocasts=True),
    ]
    turns = in_turns(rivals, lambda take_turn: take_turn(), options.rounds)
    for side in turns:
        train.require_same_losses(work.title, "bf16", side[0], turns[1][0])

    commands = [
        train.ampc_command(scratch, e, threads, work.shape[0]) for e in (half, widened, fp32)
    ]
    profile = [*commands[0], f"--steps={PROFILED_STEPS}", "--profile"]
    others = [other_seconds(json_of(*profile)) for _ in range(options.rounds)]
    print_speeds(work.title, [[turn.seconds() for turn in side] for side in turns], others)
    *results, exact = (loss_and_gradients(command, scratch) for command in commands)
    return [
        [f"{work.title}: {part}", *(f"{relative_error(r[i], exact[i]):.2e}" for r in results)]
        for i, part in enumerate(["loss", "gradients"])
    ]


def print_table(headings: list[str], rows: list[list[object]]) -> None:
    print()
    print_row(*headings, is_heading=True)
    for row in rows:
        print_row(*row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"only these of {', '.join(MODELS + STEPS)}")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default=BUILD)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.works) - {*MODELS, *STEPS}:
        parser.error(f"there is no work '{unknown.pop()}'")
    models, steps = ([w for w in kind if w in (options.works or kind)] for kind in (MODELS, STEPS))

    print(describe_machine("openvino", "torch"))
    print(f"{describe_build(options.build)} on {options.threads} threads")
    print(f"Each peer's time over half arithmetic's: the median (range) of {options.rounds} rounds")
    ours, bound, error = "Half arithmetic", "Not products, of fp32's time", "Error against fp32"
    with tempfile.TemporaryDirectory() as scratch:
        if models:
            print_table(["Inference", f"{ours}, ms", "ampc fp32", "OpenVINO bf16", bound], [])
            rows = [measure_inference(model, Path(scratch), options) for model in models]
            print_table([error, ours, "Strict", "OpenVINO bf16"], rows)
        if steps:
            print_table(
                ["Training step", f"{ours}, ms", "ampc fp32", "PyTorch autocast", bound], []
            )
            rows = [row for name in steps for row in measure_training(name, Path(scratch), options)]
            print_table([error, ours, "fp32 arithmetic"], rows)


if __name__ == "__main__":
    main()
