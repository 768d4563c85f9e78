"""Time each operator that multiplies on oneDNN's kernels and on ampc's own, in fp32 arithmetic.

It is the evidence for the table in runtime/cpu/work.c. ONEDNN_MAX_CPU_ISA limits both sides.
"""

import argparse
import os
import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import train
from common import AMPC, describe_machine, in_turns, json_of, print_row, ratios, spread
from engines import Engine
from half import PRODUCTS
from workloads import onnx_file, workload_of

MODELS = ["bert-base", "vit-base", "gpt2", "resnet50", "mobilenetv2"]
STEPS = {f"{name}-step": work for name, work in train.WORKS.items()}
DTYPES = "fp32", "fp16"


def commands(work: str, scratch: Path, threads: int) -> Iterator[list[Any]]:
    """One for each of DTYPES."""
    if work in STEPS:
        train.prepare(STEPS[work], scratch)
        for dtype in DTYPES:
            rows = STEPS[work].shape[0]
            yield [*train.ampc_command(scratch, Engine("ampc", dtype), threads, rows), "--steps=4"]
        return
    inputs: dict[str, Any] = workload_of(work).inputs
    np.savez(scratch / "inputs.npz", **inputs)
    for dtype in DTYPES:
        flags = ["--input", scratch / "inputs.npz", f"--threads={threads}", "--runs=5"]
        yield [AMPC, "bench", onnx_file(work, dtype), *flags]


def milliseconds(command: list[Any], backend: str) -> dict[str, float]:
    os.environ["AMPC_BACKEND"] = backend
    totals: Counter[str] = Counter()
    for node in json_of(*command, "--profile")["profile"]:
        if PRODUCTS.search(node["op"]):
            totals[node["op"]] += node["ms"]
    return dict(totals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"only these of {', '.join([*MODELS, *STEPS])}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.works) - {*MODELS, *STEPS}:
        parser.error(f"there is no work '{unknown.pop()}'")

    print(describe_machine())
    print(f"A backend's time over the usual choice's: the median (range) of {options.rounds}\n")
    print_row("Work", "Operator", "Usual, ms", "oneDNN", "ampc", is_heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        for work in options.works or [*MODELS, *STEPS]:
            made = commands(work, Path(scratch), options.threads)
            for dtype, command in zip(DTYPES, made, strict=True):
                measure = partial(milliseconds, command)
                sides = in_turns(["", "onednn", "ampc"], measure, options.rounds)
                for op in sides[0][0]:
                    usual, *others = ([turn[op] for turn in side] for side in sides)
                    compared = (spread(ratios(side, usual)) for side in others)
                    print_row(f"{work} {dtype}", op, f"{statistics.median(usual):.2f}", *compared)


if __name__ == "__main__":
    main()
