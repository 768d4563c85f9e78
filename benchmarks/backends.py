"""Time each operator that multiplies on oneDNN's kernels and on ampc's own, in fp32 arithmetic.

It is the evidence for the table in runtime/cpu/work.c. ONEDNN_MAX_CPU_ISA limits both sides.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import train
from common import AMPC, describe_machine, in_turns, json_of, print_row
from engines import Engine
from half import PRODUCTS
from workloads import onnx_file, workload_of

MODELS = ["minilm", "bert-base", "vit-base", "gpt2", "resnet50", "mobilenetv2"]
STEPS = {f"{name}-step": work for name, work in train.WORKS.items()}
DTYPES = "fp32", "fp16"


def commands(work: str, scratch: Path, threads: int) -> Iterator[list[Any]]:
    """One for each of DTYPES."""
    if work in STEPS:
        train.prepare(STEPS[work], scratch)
        for dtype in DTYPES:
            rows = STEPS[work].shape[0]
            yield [*train.ampc_command(scratch, Engine("ampc", dtype), threads, rows), "--steps=3"]
        return
    inputs: dict[str, Any] = workload_of(work).inputs
    np.savez(scratch / "inputs.npz", **inputs)
    for dtype in DTYPES:
        flags = ["--input", scratch / "inputs.npz", f"--threads={threads}", "--runs=2"]
        yield [AMPC, "bench", onnx_file(work, dtype), *flags]


def profile(command: list[Any], backend: str) -> Any:
    os.environ["AMPC_BACKEND"] = backend
    return json_of(*command, "--profile")["profile"]


def milliseconds(profiles: list[Any]) -> dict[str, float]:
    """By operator. Each node counts with its best round, as other load only ever adds time."""
    best: dict[tuple[str, str], float] = {}
    for nodes in profiles:
        totals: dict[tuple[str, str], float] = defaultdict(float)
        for node in nodes:
            totals[node["op"], node["node"]] += node["ms"]
        best = {key: min(time, best.get(key, time)) for key, time in totals.items()}
    ops = dict.fromkeys(op for op, _ in best if PRODUCTS.search(op))
    return {op: sum(time for key, time in best.items() if key[0] == op) for op in ops}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"only these of {', '.join([*MODELS, *STEPS])}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.works) - {*MODELS, *STEPS}:
        parser.error(f"there is no work '{unknown.pop()}'")

    print(describe_machine())
    print(f"Milliseconds on {options.threads} threads, the best of {options.rounds} rounds\n")
    print_row("Work", "Operator", "oneDNN", "ampc", "Ratio", is_heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        for work in options.works or [*MODELS, *STEPS]:
            made = commands(work, Path(scratch), options.threads)
            for dtype, command in zip(DTYPES, made, strict=True):
                sides = in_turns(["onednn", "ampc"], partial(profile, command), options.rounds)
                theirs, ours = map(milliseconds, sides)
                for op in ours:
                    figures = theirs[op], ours[op], theirs[op] / ours[op]
                    print_row(f"{work} {dtype}", op, *(f"{figure:.2f}" for figure in figures))


if __name__ == "__main__":
    main()
