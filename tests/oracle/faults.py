"""Models that only data can show to be unsafe in half precision, and ways to measure them."""

import json
from pathlib import Path

import numpy as np
import onnx

from support import Case, ampc, f32, relative_error
from test_convert_traps import ROWS, WIDTH, Net, body, loop_body, typed


def rms_norm(g, x):
    return g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes=[-1]), 1e-6)))


def gate(g, x, name="culprit"):
    return g.dense(g.Mul(g.Relu(g.dense(x)), g.dense(x), name=name))


def a_product_overflows(scale=250, name="culprit"):
    g = Net()
    return g.finish(g.dense(rms_norm(g, gate(g, g.rows(scale), name))))


def scores_overflow():
    g = Net()
    x = g.rows(120)
    scores = g.MatMul(g.dense(x), g.Transpose(g.dense(x)), name="culprit")
    return g.finish(g.dense(g.MatMul(g.Softmax(g.Mul(scores, 1e-5)), g.dense(x))))


def the_input_overflows():
    g = Net()
    x = g.input(g.uniform(1e4, 1e7, ROWS, WIDTH))
    return g.finish(g.dense(g.MatMul(x, g.weight(0.01), name="culprit")))


def a_branch_overflows():
    g = Net()
    x, yes, no = g.rows(250), g.child(), g.child()
    branches = {
        "then_branch": body(yes, [], [typed(rms_norm(yes, gate(yes, x)))]),
        "else_branch": body(no, [], [typed(no.dense(x))]),
    }
    return g.finish(g.dense(g.If(g.input(np.array(True)), **branches)))


def a_loop_overflows_in_its_last_turns():
    g = Net()
    inner = g.child()
    grown = inner.MatMul("state", g.weight(4), name="culprit")
    steps = loop_body(inner, [typed("state")], [typed(grown)])
    return g.finish(g.dense(rms_norm(g, g.Loop(9, np.array(True), g.rows(), body=steps))))


def a_tensor_underflows():
    g = Net()
    x = g.rows(2e-4)
    small = g.Mul(g.dense(x), g.dense(x), name="culprit")
    return g.finish(g.dense(g.Mul(g.dense(small), 3e4)))


def layers(g, x, count):
    for _ in range(count):
        x = g.Tanh(g.dense(x))
    return x


def a_difference_cancels(depth=6):
    """Every range is ordinary, but two large results differ by little. Their weight is exact."""
    g = Net()
    x = layers(g, g.rows(), depth)
    exact = g.const(f32(g.normal(WIDTH, WIDTH, scale=0.2).astype(np.float16)), "safe_exact")
    offset = g.input(g.normal(ROWS, WIDTH, scale=300))
    large = g.MatMul(g.Add(x, offset, name="shift"), exact, name="culprit")
    x = g.Sub(large, g.MatMul(offset, exact, name="twin"), name="difference")
    return g.finish(layers(g, x, depth))


def a_weight_cancels():
    """The input is large where the weight's rows nearly cancel, so its last bits matter."""
    g = Net()
    x = layers(g, g.rows(), 3)
    half = g.normal(WIDTH, WIDTH, scale=40)
    weight = g.const(np.vstack([half, -half + g.normal(WIDTH, WIDTH, scale=0.2)]), "delicate")
    return g.finish(layers(g, g.MatMul(g.Concat(x, x, axis=1), weight, name="culprit"), 3))


def every_weight_cancels():
    """As above, but the delicate weight is nearly all of the model."""
    g = Net()
    x, half = g.dense(g.rows()), g.normal(WIDTH, 128, scale=40)
    weight = g.const(np.vstack([half, -half + g.normal(WIDTH, 128, scale=0.2)]), "delicate")
    return g.finish(g.MatMul(g.Concat(x, x, axis=1), weight, name="culprit"))


def a_recurrence_is_chaotic():
    g = Net()
    inner = g.child()
    state = inner.Tanh(inner.MatMul("state", g.weight(6), name="culprit"), name="squash")
    steps = loop_body(inner, [typed("state")], [typed(state)])
    return g.finish(g.Loop(150, np.array(True), g.rows(), body=steps))


OVERFLOWS = [
    a_product_overflows,
    scores_overflow,
    the_input_overflows,
    a_branch_overflows,
    a_loop_overflows_in_its_last_turns,
]


def strict_error(mixed: Case, original: Case) -> float:
    pairs = zip(mixed.strict(), original.onnxruntime(), strict=True)
    return float(np.max([relative_error(*pair) for pair in pairs]))


class Files:
    """A case on disk."""

    def __init__(self, case: Case, folder: Path):
        self.case, self.folder = case, folder
        self.model, self.data = case.save(folder)
        self.mixed = folder / "mixed.onnx"

    def use_samples(self, samples):
        self.data = self.folder / f"{len(samples)} samples"
        self.data.mkdir()
        for number, sample in enumerate(samples):
            np.savez(self.data / f"{number}.npz", **sample)

    def convert(self, *flags):
        return json.loads(ampc("convert", self.model, "-o", self.mixed, "--json", *flags).stdout)

    def convert_blind(self, *flags):
        """By the graph alone, so that what only running shows stays broken."""
        return self.convert("--no-probe", *flags)

    def calibrate(self, *flags):
        return self.convert("--calibrate", self.data, *flags)

    def check(self, *flags, status):
        arguments = [self.model, self.mixed, "--input", self.data, "--json", *flags]
        return json.loads(ampc("check", *arguments, status=status).stdout)

    def error(self, feeds=None):
        """That of the mixed model under the independent oracle."""
        feeds = feeds or self.case.feeds
        return strict_error(Case(onnx.load(self.mixed), feeds), Case(self.case.model, feeds))
