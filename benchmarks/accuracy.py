"""Convert the real models with ampc and its peers, and judge all on held-out samples.

tools/benchmark accuracy [NAME...]

Prints a Markdown table. The judge is tests/oracle/strict.py, which rounds every half tensor.
"""

import argparse
import hashlib
import importlib
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from common import ROOT

REAL = ROOT / "models" / "real"
sys.path.insert(0, str(ROOT / "tests" / "oracle"))
strict = importlib.import_module("strict")

Arrays = list[NDArray[Any]]
# Converts the model in a folder, and returns a remark.
Converter = Callable[[Path, Path], str]


def with_ampc(command: str, calibrated: bool, probes: bool = True) -> Converter:
    def convert(folder: Path, result: Path) -> str:
        flags: list[str | Path] = ["--calibrate", folder / "calibration"] if calibrated else []
        flags += [] if probes else ["--no-probe"]
        words: list[str | Path] = [command, "convert", folder / "model.onnx", "-o", result, *flags]
        done = subprocess.run([*words, "--json"], stdout=subprocess.PIPE, check=True)
        summary = json.loads(done.stdout)
        if summary["probe"] and summary["probe"]["warnings"]:
            return ", with a warning"
        weights = summary["weight_elements"]
        share = 1000 * weights["half"] // (weights["half"] + weights["fp32"]) / 10
        return f" / {share:g}%" if calibrated else ""

    return convert


def with_peer(module: str) -> Converter:
    def convert(folder: Path, result: Path) -> str:
        peer = importlib.import_module(module)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # one for each constant that it clamps
            model = onnx.load(folder / "model.onnx")
            onnx.save(peer.convert_float_to_float16(model, keep_io_types=True), result)
        return ""

    return convert


def count_casts(model: onnx.ModelProto) -> int:
    return sum(n.op_type == "Cast" for graph in strict.graphs(model.graph) for n in graph.node)


def results_of(model: onnx.ModelProto, folder: Path) -> list[Arrays]:
    session = strict.session(model)
    return [session.run(None, dict(np.load(p))) for p in sorted(folder.glob("held_out/*.npz"))]


def error_text(results: list[Arrays], references: list[Arrays]) -> str:
    """The worst output's relative L2 error, over the samples whose shapes agree."""
    errors, reshaped = [], 0
    for result, reference in zip(results, references, strict=True):
        pairs = list(zip(result, reference, strict=True))
        if any(got.shape != want.shape for got, want in pairs):
            reshaped += 1
            continue
        for got, want in pairs:
            wide = want.astype(np.float64)
            errors.append(np.linalg.norm(got - wide) / np.linalg.norm(wide))
    text = "none" if not errors else f"{max(errors):.1e}" if np.isfinite(errors).all() else "NaN"
    return text + (f" ({reshaped} of {len(results)} lengths differ)" if reshaped else "")


def judge(mixed: onnx.ModelProto, folder: Path, references: list[Arrays]) -> str:
    try:
        results = results_of(mixed, folder)
    except Exception:  # onnx and onnxruntime raise many unrelated types
        return "invalid"
    return error_text(results, references)


def row(folder: Path, converters: list[Converter]) -> list[str]:
    original = onnx.load(folder / "model.onnx")
    casts, references = count_casts(original), results_of(original, folder)
    del original
    cells = []
    judged: dict[bytes, str] = {}  # calibrating often changes nothing
    for convert in converters:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "mixed.onnx")
            remark = convert(folder, path)
            size = path.stat().st_size / (folder / "model.onnx").stat().st_size
            digest = hashlib.sha256(path.read_bytes()).digest()
            if digest not in judged:
                mixed = onnx.load(path)
                judged[digest] = (
                    f"{count_casts(mixed) - casts} / {judge(mixed, folder, references)}"
                )
        cells.append(f"{size:.3f} / {judged[digest]}{remark}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all in models/real")
    parser.add_argument("--ampc", default=str(ROOT / "build" / "ampc"))
    parser.add_argument("--only", action="append", metavar="COLUMN", help="may repeat")
    options = parser.parse_args()
    converters = {
        "ampc": with_ampc(options.ampc, calibrated=False),
        "no-probe": with_ampc(options.ampc, calibrated=False, probes=False),
        "calibrated": with_ampc(options.ampc, calibrated=True),
        "onnxconverter-common": with_peer("onnxconverter_common.float16"),
        "onnxruntime": with_peer("onnxruntime.transformers.float16"),
    }
    columns = options.only or list(converters)
    print(f"| Model | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for name in options.names or sorted(path.parent.name for path in REAL.glob("*/held_out")):
        cells = row(REAL / name, [converters[column] for column in columns])
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
