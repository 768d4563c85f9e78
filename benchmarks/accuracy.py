"""Convert the real models with ampc and its peers, and judge all on held-out samples.

tools/benchmark accuracy [--only COLUMN]... [NAME...]

Prints a Markdown table. The judge is tests/oracle/strict.py, which rounds every half tensor.
A folder of several models is judged as a chain, and ampc takes a model in fp16 to bf16.
"""

import argparse
import fnmatch
import hashlib
import importlib
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from common import ROOT

REAL = ROOT / "models" / "real"
sys.path.insert(0, str(ROOT / "tests" / "oracle"))
sys.path.insert(0, str(ROOT / "models"))
strict = importlib.import_module("strict")
pipeline = importlib.import_module("zoo.pipeline")

PEERS = {
    "onnxconverter-common": "onnxconverter_common.float16",
    "onnxruntime": "onnxruntime.transformers.float16",
}

Arrays = list[NDArray[Any]]
# Converts the models in a folder into a new folder, and returns a remark.
Converter = Callable[[Path, Path], str]


class ConversionError(Exception):
    """A converter gave no result. The message is the table's cell."""


def models_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.onnx"))


def files_of_models(folder: Path) -> list[Path]:
    """The models, and their external data."""
    return sorted(folder.glob("*.onnx*"))


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in files_of_models(folder))


def digest_of(folder: Path) -> bytes:
    return b"".join(hashlib.sha256(path.read_bytes()).digest() for path in files_of_models(folder))


def is_half(path: Path) -> bool:
    graph = onnx.load(path, load_external_data=False).graph
    return any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer)


def with_ampc(command: str, *given: str, calibrated: bool = False) -> Converter:
    def convert(folder: Path, result: Path) -> str:
        first, *others = models_in(folder)
        flags: list[str | Path] = ["--calibrate", folder / "calibration"] if calibrated else []
        flags += given
        flags += ["--dtype", "bf16"] if is_half(first) else []
        source, target = (folder, result) if others else (first, result / first.name)
        words: list[str | Path] = [command, "convert", source, "-o", target, *flags, "--json"]
        done = subprocess.run(words, stdout=subprocess.PIPE, check=False)
        if done.returncode:
            raise ConversionError(f"fails with status {done.returncode}")
        report = json.loads(done.stdout)
        summaries = report["models"] if others else [report]
        if any(summary["probe"] and summary["probe"]["warnings"] for summary in summaries):
            return ", with a warning"
        half, fp32 = (sum(s["weight_elements"][k] for s in summaries) for k in ("half", "fp32"))
        return f" / {1000 * half // max(half + fp32, 1) / 10:g}%" if calibrated else ""

    return convert


def with_peer(module: str) -> Converter:
    def convert(folder: Path, result: Path) -> str:
        peer = importlib.import_module(module)
        for path in models_in(folder):
            model = onnx.load(path)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # one for each constant that it clamps
                    mixed = peer.convert_float_to_float16(model, keep_io_types=True)
            except Exception as error:  # whatever it raises is its result
                print(f"{folder.name}/{path.name}: {module}: {error!r}", file=sys.stderr)
                refuses = "already converted" in str(error)
                raise ConversionError("refuses" if refuses else "fails") from error
            onnx.save(mixed, result / path.name)
        return ""

    return convert


def count_casts(folder: Path) -> int:
    models = (onnx.load(path, load_external_data=False) for path in models_in(folder))
    graphs = (graph for model in models for graph in strict.graphs(model.graph))
    return sum(node.op_type == "Cast" for graph in graphs for node in graph.node)


def held_out(folder: Path) -> Iterable[dict[str, NDArray[Any]]]:
    """The samples as the oracle takes them, with fp16 widened."""
    for path in sorted(folder.glob("held_out/*.npz")):
        yield {n: x.astype("f4") if x.dtype == "f2" else x for n, x in np.load(path).items()}


def results_of(models: Path, folder: Path) -> list[Arrays]:
    """For each sample, the outputs of the model, or of every call in the chain."""
    sessions = {path.stem: strict.session(onnx.load(path)) for path in models_in(models)}
    if len(sessions) == 1:
        return [sessions["model"].run(None, sample) for sample in held_out(folder)]
    chains = (pipeline.chain(sessions, sample) for sample in held_out(folder))
    return [[x for call in calls for x in call.outputs.values() if x.size] for calls in chains]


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


def loads(path: Path) -> bool:
    """The oracle computes in fp32, where a type that an operator does not take goes unnoticed."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except NoKernel:  # the graph is valid, but a CPU lacks most operators in bf16
        pass
    except Exception as error:
        print(error, file=sys.stderr)
        return False
    return True


def judge(mixed: Path, folder: Path, references: list[Arrays]) -> str:
    try:
        results = results_of(mixed, folder)
    except Exception as error:  # onnx and onnxruntime raise many unrelated types
        print(f"{folder.name}: {error}", file=sys.stderr)
        return "invalid"
    remark = "" if all(map(loads, models_in(mixed))) else ", does not load"
    return error_text(results, references) + remark


def row(folder: Path, converters: list[Converter]) -> list[str]:
    size, casts, references = size_of(folder), count_casts(folder), results_of(folder, folder)
    cells = []
    judged: dict[bytes, str] = {}  # calibrating often changes nothing
    for convert in converters:
        with tempfile.TemporaryDirectory() as scratch:
            mixed = Path(scratch)
            try:
                remark = convert(folder, mixed)
            except ConversionError as error:
                cells.append(str(error))
                continue
            digest = digest_of(mixed)
            if digest not in judged:
                error_cell = judge(mixed, folder, references)
                judged[digest] = f"{count_casts(mixed) - casts} / {error_cell}"
            cells.append(f"{size_of(mixed) / size:.3f} / {judged[digest]}{remark}")
    return cells


def main() -> None:
    everything = ["ampc", "no-probe", "calibrated", "for-onnxruntime", *PEERS]
    present = sorted(path.parent.name for path in REAL.glob("*/held_out"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="or a glob; default: all present")
    parser.add_argument("--ampc", default=str(ROOT / "build" / "ampc"))
    parser.add_argument("--only", action="append", choices=everything, help="a column; may repeat")
    options = parser.parse_args()
    if absent := [name for name in options.names if not fnmatch.filter(present, name)]:
        parser.error(f"{REAL} has no {', '.join(absent)}; see python models/fetch.py --list")
    converters = {
        "ampc": with_ampc(options.ampc),
        "no-probe": with_ampc(options.ampc, "--no-probe"),
        "for-onnxruntime": with_ampc(options.ampc, "--target", "onnxruntime"),
        "calibrated": with_ampc(options.ampc, calibrated=True),
        **{name: with_peer(module) for name, module in PEERS.items()},
    }
    columns = options.only or everything
    print(f"| Model | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for name in (name for glob in options.names or ["*"] for name in fnmatch.filter(present, glob)):
        cells = row(REAL / name, [converters[column] for column in columns])
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
