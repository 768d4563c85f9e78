"""Time the search for half the plain conversion's error, beside auto_convert_mixed_precision.

tools/benchmark search models/real/resnet50

The peer is stopped at --limit times ampc's CPU time, and has one thread, so that no spinning counts
against it. It runs twice: as it is, on one sample and seeing only the rounding that onnxruntime
keeps, and then with ampc's goal, on all the samples under the strict oracle.
"""

import argparse
import json
import math
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import ROOT

PEER = """
import pathlib, resource, sys, warnings, numpy as np, onnx, onnxruntime as ort
from onnxconverter_common import auto_mixed_precision as peer
warnings.simplefilter("ignore")
resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[4]),) * 2)
options, Session = ort.SessionOptions(), ort.InferenceSession
options.intra_op_num_threads = 1
ort.InferenceSession = lambda model, *_, **rest: Session(model, options, **rest)
if sys.argv[5:]:
    sys.path.insert(0, sys.argv[5])
    import strict
    run = peer.get_tensor_values_using_ort
    def run_strictly(model, feeds, names=None):
        if names:
            return run(model, feeds, names)
        session = strict.session(model)
        return [output for sample in samples for output in session.run(None, sample)]
    peer.get_tensor_values_using_ort = run_strictly
def is_close(wanted, got):
    pairs = zip(wanted, got)
    return all(np.linalg.norm(b - a) <= float(sys.argv[3]) * np.linalg.norm(a) for a, b in pairs)
model = onnx.load(sys.argv[1])
samples = [dict(np.load(path)) for path in sorted(pathlib.Path(sys.argv[2]).iterdir())]
peer.auto_convert_mixed_precision(model, samples[0], validate_fn=is_close, keep_io_types=True)
"""


def report(*words: object) -> Any:
    command = [*map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def spent() -> float:
    """The CPU seconds of the processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_peer(folder: Path, tolerance: float, seconds: float, limit: float, strict: bool) -> str:
    most = math.ceil(limit * seconds)
    arguments = [folder / "model.onnx", folder / "calibration", tolerance, most]
    arguments += [ROOT / "tests" / "oracle"] if strict else []
    start = spent()
    command = [sys.executable, "-u", "-c", PEER, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    taken = spent() - start
    figures = f"after {taken:.0f} CPU seconds, {taken / seconds:.1f}x ampc's"
    if done.returncode > 0:
        return f"failed {figures}: {done.stderr.strip().splitlines()[-1]}"
    attempts = done.stdout.count("Running attempt")
    return f"{'stopped' if done.returncode else 'done'} {figures}, and {attempts} attempts"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ampc", default=str(ROOT / "build" / "ampc"))
    parser.add_argument("--limit", type=float, default=12, help="0 leaves the peer out")
    options = parser.parse_args()
    model, data = options.folder / "model.onnx", options.folder / "calibration"

    with tempfile.TemporaryDirectory() as scratch:
        mixed = Path(scratch, "mixed.onnx")
        convert = [options.ampc, "convert", model, "-o", mixed]
        report(*convert)
        check = [options.ampc, "check", model, mixed, "--tolerance", 1, "--input"]
        tolerance = report(*check, data)["error"] / 2
        start, before = time.perf_counter(), spent()
        summary = report(*convert, "--calibrate", data, "--tolerance", tolerance)
        wall, seconds = time.perf_counter() - start, spent() - before
        held_out = report(*check, options.folder / "held_out")["error"]

    accuracy, weights = summary["accuracy"], summary["weight_elements"]
    print(
        f"tolerance {tolerance:.2e}: error {accuracy['error']:.2e}, held out {held_out:.2e}, "
        f"{weights['half'] / (weights['half'] + weights['fp32']):.1%} of the weights in half\n"
        f"ampc: {wall:.1f} s, {seconds:.1f} CPU seconds, {accuracy['trials']} trials",
        flush=True,
    )
    if options.limit:
        for judge, strict in (("onnxruntime", False), ("the strict oracle", True)):
            peer = time_peer(options.folder, tolerance, seconds, options.limit, strict)
            print(f"auto_convert_mixed_precision, judging with {judge}: {peer}", flush=True)


if __name__ == "__main__":
    main()
