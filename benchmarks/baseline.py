"""Measure each figure of docs/performance.md for this build and for another, in turns.

It exits with 1 if any is over 5% worse. On a noisy machine, repeat those with --only and --rounds.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import convert
import footprint
from common import (
    BUILD,
    Cost,
    cost_of,
    describe_build,
    describe_machine,
    in_turns,
    print_row,
    ratios,
    spread,
)
from engines import Engine, Worker, relative_error
from inference import TOLERANCES, time_turn
from workloads import all_workloads, onnx_file, workload_of

DTYPES = "fp16", "bf16", "fp32"
WORST_RATIO = 1.05


@dataclass
class Comparison:
    builds: list[Path]  # this one, and the baseline
    threads: int
    rounds: int
    is_quick: bool
    words: list[str]
    worse: list[str] = field(default_factory=list)

    def wants(self, name: str) -> bool:
        return not self.words or any(word in name for word in self.words)

    def engines(self, dtype: str) -> list[Engine]:
        return [Engine("ampc", dtype, build) for build in self.builds]

    def report(self, name: str, scale: float, sides: Sequence[Sequence[float]]) -> None:
        """Takes a cost in each round, for each build."""
        compared = ratios(*sides)
        is_worse = statistics.median(compared) > WORST_RATIO
        self.worse += [name] * is_worse
        medians = (f"{scale * statistics.median(side):.1f}" for side in sides)
        print_row(name, *medians, spread(compared), "worse" * is_worse)


def compare_inference(comparison: Comparison) -> None:
    for workload in all_workloads():
        is_shortest = workload.detail == workload_of(workload.model).detail
        for dtype in DTYPES if is_shortest or not comparison.is_quick else DTYPES[:1]:
            name = f"inference {workload.model} {dtype}, {workload.detail}"
            if not comparison.wants(name):
                continue
            workers = [Worker(e, workload, comparison.threads) for e in comparison.engines(dtype)]
            error = relative_error(*(worker.first.output for worker in workers))
            if not error <= TOLERANCES[dtype]:
                sys.exit(f"{name}: the builds' outputs are {error:.2g} apart")
            comparison.report(f"{name}, ms", 1e3, in_turns(workers, time_turn, comparison.rounds))
            for worker in workers:
                worker.close()


def compare_footprints(comparison: Comparison) -> None:
    for model in footprint.MODELS:
        if not comparison.wants(name := f"footprint {model}"):
            continue
        load = partial(
            footprint.first_result, workload=workload_of(model), threads=comparison.threads
        )
        sides = in_turns(comparison.engines("fp16"), load, comparison.rounds)
        comparison.report(f"{name}, load ms", 1e3, [[r.seconds for r in side] for side in sides])
        comparison.report(f"{name}, MB", 1e-6, [[r.peak_bytes for r in side] for side in sides])


def conversion_cost(model: Path, result: Path, build: Path) -> Cost:
    return cost_of(build / "ampc", "convert", model, "-o", result, "--quiet")


def compare_conversions(comparison: Comparison, scratch: Path) -> None:
    for title in ["bert-base", *convert.HUGE_MODELS]:
        is_too_long = comparison.is_quick and title.startswith("5 GB")
        if is_too_long or not comparison.wants(name := f"convert {title}"):
            continue
        if title in convert.HUGE_MODELS:
            convert.HUGE_MODELS[title](model := scratch / "model.onnx")
        else:
            model = onnx_file(title)
        cost = partial(conversion_cost, model, scratch / "result.onnx")
        cost(comparison.builds[0])  # so that every round finds the model cached, and a result
        sides = in_turns(comparison.builds, cost, comparison.rounds)
        comparison.report(f"{name}, ms", 1e3, [[c.seconds for c in side] for side in sides])
        comparison.report(f"{name}, MB", 1, [[c.megabytes for c in side] for side in sides])


def compare_training(comparison: Comparison, scratch: Path) -> None:
    import train  # not above, or each worker would import PyTorch, and count its memory

    for title, work in [*train.WORKS.items(), ("memory", train.VIT)]:
        names = {d: f"train {title} {d}" for d in DTYPES if comparison.wants(f"train {title} {d}")}
        if names:
            train.prepare(work, scratch)
        for dtype, name in names.items():
            engines = comparison.engines(dtype)
            if work is train.VIT:
                sizes = [
                    train.peak_and_activations(work, scratch, engine, comparison.threads)
                    for engine in engines
                ]
                comparison.report(f"{name}, MB", 1e-6, [[peak] for peak, _ in sizes])
                comparison.report(f"{name}, activations MB", 1e-6, [[own] for _, own in sizes])
                continue
            take_turn = partial(train.ampc_turn, work, scratch, threads=comparison.threads)
            sides = in_turns(engines, take_turn, comparison.rounds)
            train.require_same_losses(work.title, dtype, sides[0][0], sides[1][0])
            comparison.report(f"{name}, ms", 1e3, [[t.seconds() for t in side] for side in sides])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="the build folder of another commit")
    parser.add_argument("--build", type=Path, default=BUILD, help="in place of this checkout's")
    parser.add_argument("--only", nargs="+", default=[], help="the figures whose names hold these")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, help="by default 9, or 3 with --quick")
    parser.add_argument(
        "--quick", action="store_true", help="long inference in fp16 alone, and no 5 GB model"
    )
    options = parser.parse_args()
    builds = [options.build.resolve(), options.baseline.resolve()]
    rounds = options.rounds or (3 if options.quick else 9)
    comparison = Comparison(builds, options.threads, rounds, options.quick, options.only)

    print(describe_machine())
    print(" over ".join(map(describe_build, builds)), f"on {options.threads} threads")
    print(f"A ratio is the median (range) of {rounds} rounds; under 1 is better\n")
    print_row("Figure", "This build", "Baseline", "Ratio", "", is_heading=True)
    compare_inference(comparison)
    compare_footprints(comparison)
    with tempfile.TemporaryDirectory() as scratch:
        compare_conversions(comparison, Path(scratch))
        compare_training(comparison, Path(scratch))
    if comparison.worse:
        sys.exit(f"\nOver {WORST_RATIO - 1:.0%} worse: {'; '.join(comparison.worse)}")


if __name__ == "__main__":
    main()
