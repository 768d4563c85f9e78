"""Measure what --recompute saves in memory and costs in time, on a 12-layer encoder."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import BUILD, describe_machine, in_turns, print_row, ratios, spread
from engines import Engine
from train import ENDLESS, SentenceClassifier, Turn, Work, ampc_command, prepare, process_turn

ENCODER = Work("MiniLM-L12, 16 x 128 tokens", partial(SentenceClassifier, 12), (16, 128), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dtype", default="fp16", choices=["fp16", "bf16", "fp32"])
    parser.add_argument("--baseline", type=Path, help="the folder of another build to measure")
    options = parser.parse_args()
    rivals = {"kept": (BUILD, []), "recomputed": (BUILD, ["--recompute"])}
    if options.baseline:
        rivals[str(options.baseline)] = (options.baseline, [])

    with tempfile.TemporaryDirectory() as scratch:
        prepare(ENCODER, Path(scratch))

        def measure(name: str, rows: int = ENCODER.shape[0]) -> Turn:
            build, flags = rivals[name]
            engine = Engine("ampc", options.dtype, build=build)
            command = ampc_command(Path(scratch), engine, options.threads, rows)
            return process_turn([*command, *flags, *ENDLESS], ENCODER.steps)

        turns = dict(zip(rivals, in_turns(list(rivals), measure, options.rounds), strict=True))
        least = {name: measure(name, 1).peak_bytes for name in rivals}
    if turns["kept"][0].losses != turns["recomputed"][0].losses:
        sys.exit("recomputing changed a loss")

    print(describe_machine())
    print(f"{ENCODER.title}, AdamW in {options.dtype} on {options.threads} threads\n")
    headings = ("Peak resident, MB", "Of that activations, MB", "Step, ms", "Over that of kept")
    print_row("Activations", *headings, is_heading=True)
    seconds = {name: [turn.seconds() for turn in each] for name, each in turns.items()}
    for name, each in turns.items():
        peak = max(turn.peak_bytes for turn in each)
        sizes = (f"{size / 1e6:.0f}" for size in (peak, peak - least[name]))
        milliseconds = spread([1e3 * taken for taken in seconds[name]])
        print_row(name, *sizes, milliseconds, spread(ratios(seconds[name], seconds["kept"])))


if __name__ == "__main__":
    main()
