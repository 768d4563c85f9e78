"""Measure the time from a model's file to its first result, and the peak resident memory.

Each engine starts afresh in each round, in a Python process, with the file in the page cache.
"""

import argparse
import statistics

from common import describe_machine, print_row, ratios, spread
from engines import Engine, FirstResult, Worker
from workloads import Workload, workload_of

OURS, REFERENCE = Engine("ampc", "fp16"), Engine("onnxruntime", "fp32")
MODELS = "gpt2", "bert-base"


def first_result(engine: Engine, workload: Workload, threads: int) -> FirstResult:
    with engine.file(workload.model).open("rb") as file:
        while file.read(1 << 24):
            pass
    worker = Worker(engine, workload, threads)
    worker.close()
    return worker.first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    print(describe_machine("onnxruntime"), end="\n\n")
    print_row("Figure", OURS, REFERENCE, "Ratio", is_heading=True)
    for workload in map(workload_of, MODELS):
        rounds = [
            [first_result(e, workload, options.threads) for e in (OURS, REFERENCE)]
            for _ in range(options.rounds)
        ]
        figures = {
            "load to first result, ms": [
                [1e3 * r.seconds for r in side] for side in zip(*rounds, strict=True)
            ],
            "peak memory, MB": [
                [r.peak_bytes / 1e6 for r in side] for side in zip(*rounds, strict=True)
            ],
        }
        for name, (ours, theirs) in figures.items():
            medians = (f"{statistics.median(side):.0f}" for side in (ours, theirs))
            print_row(f"{workload.model}: {name}", *medians, spread(ratios(ours, theirs)))


if __name__ == "__main__":
    main()
