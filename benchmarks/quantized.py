"""Time and peak memory of products by quantised weights, beside fp32 ones and onnxruntime.

The model is a chain of square products, too large for the caches in fp32.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

from common import AMPC, describe_machine, in_turns, json_of, print_row

SIZE, LAYERS, BLOCK = 2048, 12, 32
KINDS = "fp32", "MatMulNBits, 4 bits", "MatMulNBits, 8 bits", "DequantizeLinear, float8"
RUNS = {1: 50, 8: 20, 256: 3}  # by the number of rows

# Its memory is counted from after the imports.
ONNXRUNTIME = """
import json, sys, timeit, numpy, onnxruntime
def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before, options = peak(), onnxruntime.SessionOptions()
rows, runs, options.intra_op_num_threads = map(int, sys.argv[2:])
session = onnxruntime.InferenceSession(sys.argv[1], options)
x = numpy.random.rand(rows, session.get_inputs()[0].shape[1]).astype("f")
best = min(timeit.repeat(lambda: session.run(None, {"x0": x}), number=1, repeat=runs))
print(json.dumps({"best_ms": 1e3 * best, "peak_memory_bytes": peak() - before}))
"""


def layer(kind: str, x: str, y: str, rng: np.random.Generator) -> tuple[list[Any], dict[str, Any]]:
    """Its nodes and weights. The scales keep the activations near 1."""
    w, scales = f"{y}_weights", f"{y}_scales"
    normal = rng.standard_normal((SIZE, SIZE), np.float32)
    if kind == "fp32":
        return [helper.make_node("MatMul", [x, w], [y])], {w: normal / SIZE**0.5}
    if "float8" in kind:
        nodes = [
            helper.make_node("DequantizeLinear", [w, scales], [f"{y}_floats"]),
            helper.make_node("MatMul", [x, f"{y}_floats"], [y]),
        ]
        float8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
        return nodes, {w: normal.astype(float8), scales: np.full(SIZE, SIZE**-0.5, np.float32)}
    bits = int(kind.split()[1])
    sizes: dict[str, Any] = {"K": SIZE, "N": SIZE, "bits": bits, "block_size": BLOCK}
    node = helper.make_node("MatMulNBits", [x, w, scales], [y], domain="com.microsoft", **sizes)
    codes = rng.integers(0, 256, (SIZE, SIZE // BLOCK, BLOCK * bits // 8), np.uint8)
    scale = rng.choice([-3, 3], (SIZE, SIZE // BLOCK)) / 2**bits / SIZE**0.5
    return [node], {w: codes, scales: scale.astype(np.float32)}


def write_model(kind: str, path: Path) -> None:
    rng = np.random.default_rng(0)
    x, y = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["rows", SIZE])
        for i in (0, LAYERS)
    )
    graph = helper.make_graph([], kind, [x], [y])
    for i in range(LAYERS):
        nodes, weights = layer(kind, f"x{i}", f"x{i + 1}", rng)
        graph.node.extend(nodes)
        graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def measure(threads: int, rival: tuple[str, Path, int]) -> Any:
    engine, path, rows = rival
    if engine == "ampc":
        flags = f"--shape=rows={rows}", f"--runs={RUNS[rows]}", f"--threads={threads}"
        return json_of(AMPC, "bench", path, *flags)
    words = [sys.executable, "-c", ONNXRUNTIME, path, rows, RUNS[rows], threads]
    return json.loads(subprocess.check_output([*map(str, words)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(describe_machine("onnxruntime"))
    print(f"On {options.threads} threads, the best of {options.rounds} rounds\n")
    headings = (f"{rows} row{'s' * (rows > 1)}" for rows in RUNS)
    print_row("Weights", "Engine", *headings, "Peak memory", is_heading=True)
    with tempfile.TemporaryDirectory() as scratch:
        paths = {kind: Path(scratch, f"{i}.onnx") for i, kind in enumerate(KINDS)}
        for kind, path in paths.items():
            write_model(kind, path)
        lines = [(kind, "ampc") for kind in KINDS] + [(kind, "onnxruntime") for kind in KINDS[:2]]
        rivals = [(engine, paths[kind], rows) for kind, engine in lines for rows in RUNS]
        results = iter(in_turns(rivals, partial(measure, options.threads), options.rounds))
        for line in lines:
            cells = [next(results) for _ in RUNS]
            times = (f"{min(each['best_ms'] for each in cell):.1f} ms" for cell in cells)
            print_row(*line, *times, f"{cells[0][0]['peak_memory_bytes'] / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
