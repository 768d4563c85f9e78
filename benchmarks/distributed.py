"""Time MiniLM's training step on one rank and on several, of one thread each."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from common import AMPC
from workloads import onnx_file

TOKENS, CLASSES = 128, 384


def write_data(path: Path, rows: int) -> None:
    ids = np.random.default_rng(0).integers(1000, 30000, (rows, TOKENS))
    mask, types = np.ones_like(ids), np.zeros_like(ids)
    np.savez(path, input_ids=ids, attention_mask=mask, token_type_ids=types, target=ids % CLASSES)


def train(options: argparse.Namespace, scratch: Path, ranks: int, dtype: str) -> Any:
    command = ["mpirun", "-n", ranks, AMPC, "train", onnx_file("minilm"), "--distributed"]
    command += ["--data", scratch / "data.npz", "--loss", "cross-entropy", "-o", "/dev/null"]
    command += ["--steps", options.steps, "--batch-size", options.batch_size, "--lr", 2e-5]
    command += ["--loss-scale", 1024, "--reduce-dtype", dtype, "--threads", 1, "--json", "--quiet"]
    return json.loads(subprocess.check_output([*map(str, command)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        write_data(Path(scratch, "data.npz"), options.batch_size)
        alone = train(options, Path(scratch), 1, "fp32")["seconds_per_step"]
        print(f"1 rank         {1e3 * alone:6.0f} ms a step")
        for dtype in ("fp32", "fp16"):
            report = train(options, Path(scratch), options.ranks, dtype)
            seconds = report["seconds_per_step"]
            print(
                f"{options.ranks} ranks, {dtype}  {1e3 * seconds:6.0f} ms a step,"
                f" {alone / seconds:.2f}x as fast;"
                f" {report['reduced_bytes_per_step'] / 1e6:.1f} MB summed"
                f" in {1e3 * report['reduce_seconds_per_step']:.0f} ms"
            )


if __name__ == "__main__":
    main()
