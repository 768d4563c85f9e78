"""Time fused, tied and quantised forms of real models beside their plain forms.

tools/benchmark formats [--threads N]

It needs: python models/fetch.py minilm minilm-fused smollm2 smollm2-q4
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

from common import (
    AMPC,
    ROOT,
    cost_of,
    describe_machine,
    in_turns,
    json_of,
    print_row,
    ratios,
    spread,
)

REAL = ROOT / "models" / "real"
ROUNDS, RUNS = 7, 20
Timer = Callable[[], float]  # of one run, in milliseconds


def converted(name: str, result: Path, *flags: str) -> Path:
    json_of(AMPC, "convert", REAL / name / "model.onnx", "-o", result, "--no-probe", *flags)
    return result


def untied(model: Path, result: Path) -> Path:
    """The same model with its Transpose of the embedding stored."""
    proto = onnx.load(model)
    weights = {tensor.name: tensor for tensor in proto.graph.initializer}
    (node,) = (n for n in proto.graph.node if n.op_type == "Transpose" and n.input[0] in weights)
    copy = numpy_helper.to_array(weights[node.input[0]]).T.copy()
    proto.graph.initializer.append(numpy_helper.from_array(copy, node.output[0]))
    proto.graph.node.remove(node)
    onnx.save(proto, result)
    return result


def in_ampc(model: Path, data: Path, threads: int) -> Timer:
    words = (AMPC, "bench", model, "--input", data, "--threads", threads, "--runs", RUNS)
    return lambda: float(json_of(*words)["median_ms"])


def in_onnxruntime(model: Path, data: Path, threads: int) -> Timer:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session, feeds = ort.InferenceSession(model, options), dict(np.load(data))

    def once() -> float:
        start = time.perf_counter()
        session.run(None, feeds)
        return 1000 * (time.perf_counter() - start)

    return lambda: statistics.median(once() for _ in range(RUNS))


def compare(title: str, subject: Timer, peer: Timer) -> None:
    ours, theirs = in_turns([subject, peer], lambda timer: timer(), ROUNDS)
    print_row(title, spread(ours), spread(theirs), spread(ratios(ours, theirs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    print(describe_machine("onnxruntime"))
    print_row("This, beside that", "This, ms", "That, ms", "This / that", is_heading=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        forms = ("minilm-fused", "minilm")
        fused, plain = (converted(form, scratch / f"{form}.onnx") for form in forms)
        sentences = REAL / "minilm" / "test_data_set_0"
        compare(
            "MiniLM in ampc: fused, beside the plain export",
            in_ampc(fused, REAL / "minilm-fused" / "test_data_set_0", threads),
            in_ampc(plain, sentences, threads),
        )
        token = REAL / "smollm2" / "held_out" / "0.npz"
        once = converted("smollm2", scratch / "once.onnx")
        twice = untied(once, scratch / "twice.onnx")
        for runtime, timer in (("ampc", in_ampc), ("onnxruntime", in_onnxruntime)):
            compare(
                f"SmolLM2 in {runtime}: the embedding once, beside twice",
                timer(once, token, threads),
                timer(twice, token, threads),
            )
        packed, step = (
            REAL / "smollm2-q4" / "model.onnx",
            REAL / "smollm2-q4" / "held_out" / "0.npz",
        )
        compare(
            "SmolLM2 in 4 bits: ampc, beside onnxruntime",
            in_ampc(packed, step, threads),
            in_onnxruntime(packed, step, threads),
        )
        print()
        print_row("SmolLM2 in ampc", "Peak memory, MB", is_heading=True)
        for title, model, data in (("fp16", once, token), ("4 bits", packed, step)):
            cost = cost_of(
                AMPC, "run", model, "--input", data, "-o", scratch / "out.npz", "--quiet"
            )
            print_row(title, f"{cost.megabytes:.0f}")


if __name__ == "__main__":
    main()
