"""Time `ampc convert` beside onnxconverter-common, as whole processes, and print the ratios.

python tools/benchmark_convert.py models/real/bert-base/model.onnx
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEER = """
import sys, warnings, onnx
from onnxconverter_common import float16
warnings.simplefilter("ignore")
onnx.save(float16.convert_float_to_float16(onnx.load(sys.argv[1]), keep_io_types=True), sys.argv[2])
"""


def measure(command: list[str]) -> tuple[float, float]:
    """The seconds that a process took, and its peak resident megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--ampc", default=str(Path(__file__).parents[1] / "build" / "ampc"))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.onnx")
        commands = {
            "ampc": [options.ampc, "convert", options.model, "-o", str(result), "--quiet"],
            "onnxconverter-common": [sys.executable, "-c", PEER, options.model, str(result)],
            "cp": ["cp", options.model, str(result)],
        }
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
        for _ in range(options.rounds):  # in turns, so that all see the same machine
            for name, command in commands.items():
                runs[name].append(measure(command))
                result.unlink()

    for name, measured in runs.items():
        ratios = [own[0] / ampc[0] for own, ampc in zip(measured, runs["ampc"], strict=True)]
        print(
            f"{name:22} {statistics.median(seconds for seconds, _ in measured):6.2f} s"
            f" {max(megabytes for _, megabytes in measured):6.0f} MB"
            f"  {statistics.median(ratios):5.1f}x ampc's time"
            f" ({min(ratios):.1f} to {max(ratios):.1f})"
        )


if __name__ == "__main__":
    main()
