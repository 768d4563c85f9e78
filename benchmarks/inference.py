"""Time inference on ampc in fp16 and on its peers, in turns, and print how much faster ampc is."""

import argparse
import statistics
import sys

import numpy as np

from common import Limits, describe_machine, measure_limits, print_row, ratios, spread
from engines import Engine, Worker, relative_error
from workloads import GPT2_WEIGHTS, Workload, all_workloads

OURS, REFERENCE, AUTOCAST = (
    Engine("ampc", "fp16"),
    Engine("onnxruntime", "fp32"),
    Engine("torch", "fp16"),
)
PEERS = [
    REFERENCE,
    Engine("onnxruntime", "fp16"),
    Engine("openvino", "fp32"),
    Engine("torch", "fp32"),
    AUTOCAST,
    Engine("ampc", "fp32"),
    Engine("ampc", "bf16"),
]
TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2, "bf16": 1.5e-1}  # they tell the same work from other work
TURN_SECONDS = 0.25


def require_agreement(workload: Workload, workers: dict[Engine, Worker]) -> None:
    wanted = workers[REFERENCE].first.output
    for engine, worker in workers.items():
        error = relative_error(worker.first.output, wanted)
        if not error <= TOLERANCES[engine.dtype]:
            sys.exit(f"{workload.model}: {engine} is {error:.2g} from {REFERENCE}")


def time_turn(worker: Worker) -> float:
    return statistics.median(worker.times(TURN_SECONDS))


def measure(
    workload: Workload, peers: list[Engine], threads: int, rounds: int
) -> dict[Engine, list[float]]:
    """Each engine's median seconds in each round. Autocast is so slow that it gets less."""
    is_long = workload.tokens > 1 or workload.operations > 36e9 or workload.detail == "batch 8"
    engines = [OURS, *(peer for peer in peers if not (peer == AUTOCAST and is_long))]
    workers = {engine: Worker(engine, workload, threads) for engine in engines}
    require_agreement(workload, workers)
    seconds: dict[Engine, list[float]] = {engine: [] for engine in [OURS, *peers]}
    order = np.random.default_rng(0)
    for number in range(rounds):
        for index in order.permutation(len(engines)):
            engine = engines[index]
            if engine != AUTOCAST or number == 0:
                seconds[engine].append(time_turn(workers[engine]))
    for worker in workers.values():
        worker.close()
    return seconds


def share_of_limit(workload: Workload, seconds: float, limits: Limits) -> str:
    if workload.tokens:
        return (
            f"{workload.tokens * 2 * GPT2_WEIGHTS / seconds / limits.bytes_read:.0%} of bandwidth"
        )
    return f"{workload.operations / seconds / limits.operations:.0%} of FLOP"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="only these")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--few", action="store_true", help=f"only beside {REFERENCE}")
    options = parser.parse_args()
    peers = [REFERENCE] if options.few else PEERS

    limits = measure_limits(options.threads)
    print(describe_machine("onnxruntime", "openvino", "torch"))
    gigaflops, gigabytes = limits.operations / 1e9, limits.bytes_read / 1e9
    print(f"On {options.threads} threads: {gigaflops:.0f} GFLOP/s, {gigabytes:.0f} GB/s")
    print(f"Each peer's time over that of {OURS}: median (range) of {options.rounds} rounds\n")
    print_row("Work", f"{OURS}, ms", "Share of limit", *peers, is_heading=True)
    encoders = []
    for workload in all_workloads():
        if options.models and workload.model not in options.models:
            continue
        seconds = measure(workload, peers, options.threads, options.rounds)
        ours = statistics.median(seconds[OURS])
        compared = {peer: ratios(seconds[peer], seconds[OURS]) for peer in peers}
        print_row(
            f"{workload.model}, {workload.detail}",
            f"{1e3 * ours:.1f}",
            share_of_limit(workload, ours, limits),
            *map(spread, compared.values()),
        )
        encoders += [] if workload.tokens else [compared]
    if encoders:
        medians = [
            [statistics.median(row[peer]) for row in encoders if row[peer]] for peer in peers
        ]
        for name, summary in (("Geometric mean", statistics.geometric_mean), ("Minimum", min)):
            print_row(f"{name}, without gpt2", "", "", *(f"{summary(m):.2f}" for m in medians))


if __name__ == "__main__":
    main()
