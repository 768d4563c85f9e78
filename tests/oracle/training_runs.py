"""Small training problems, runs of `ampc train` on them, and PyTorch's formulas in NumPy."""

import json
import math
import os
import time
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper
from safetensors import safe_open

from support import Graph, ampc, ampc_fails, f32, normal

F32 = ("--policy", "f32")
SGD = ("--optimizer", "sgd")


def weights_of(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_checkpoint(path):
    """Its tensors and its state, by the safetensors package."""
    with safe_open(path, "numpy") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, json.loads(file.metadata()["state"])


def wait_for_lines(path, count, process):
    deadline = time.monotonic() + 120
    while not path.exists() or path.read_bytes().count(b"\n") < count:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)


@dataclass
class Outcome:
    steps: list
    weights: dict
    stdout: str
    stderr: str

    @property
    def losses(self):
        return np.array([step["loss"] for step in self.steps])


class Problem:
    """A model and its data, in a folder."""

    def __init__(self, folder, model, data, loss):
        folder.mkdir(exist_ok=True)
        self.folder, self.data, self.loss, self.start = folder, data, loss, weights_of(model)
        self.model, self.data_path = folder / "model.onnx", folder / "data.npz"
        self.out, self.log = folder / "trained.onnx", folder / "log.jsonl"
        self.checkpoint = folder / "checkpoint.safetensors"
        onnx.save(model, self.model)
        self.change_data()

    def change_data(self, **arrays):
        """None removes an array."""
        self.data = {k: v for k, v in {**self.data, **arrays}.items() if v is not None}
        np.savez(self.data_path, **self.data)

    def arguments(self, *flags):
        files = ["--data", self.data_path, "--log", self.log, "-o", self.out]
        return [str(word) for word in ("train", self.model, *files, "--loss", self.loss, *flags)]

    def outcome(self, done):
        weights = weights_of(onnx.load(self.out))
        return Outcome(read_log(self.log), weights, done.stdout, done.stderr)

    def train(self, *flags, env=None):
        """`ampc train`, with these variables added to its environment."""
        return self.outcome(ampc(*self.arguments(*flags), env=env and os.environ | env))

    def fails(self, words, *flags, status=1):
        """Require an error before anything is written."""
        before = {path: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}
        message = ampc_fails(words, *self.arguments("--quiet", *flags), status=status)
        assert {p: p.read_bytes() for p in self.folder.iterdir() if p.is_file()} == before
        return message


def mlp_model(rng, batch="N", gain=1.0, sizes=(6, 16, 4), between=lambda g, h: h):
    """y = tanh(x w1 + b1) w2 + b2"""
    g = Graph(17)
    inputs, hidden, outputs = sizes
    x = g.input(normal(rng, 1, inputs), "x", [batch, inputs])
    w1, b1 = g.const(0.4 * normal(rng, inputs, hidden), "w1"), g.const(normal(rng, hidden), "b1")
    w2 = g.const(gain * 0.3 * normal(rng, hidden, outputs), "w2")
    b2 = g.const(np.zeros(outputs, np.float32), "b2")
    features = between(g, g.Tanh(g.Gemm(x, w1, b1, name="first")))
    return g.case(g.Gemm(features, w2, b2, name="second", outputs=["y"])).model


def mlp(folder, rng, loss="mse", rows=50, **options):
    x = normal(rng, rows, 6)
    scores = np.sin(x @ normal(rng, 6, 4) / 2)
    target = {"mse": scores, "cross-entropy": scores.argmax(1), "bce": f32(scores > 0)}[loss]
    return Problem(folder, mlp_model(rng, **options), {"x": x, "target": target}, loss)


def batch_norm(g, x):
    ones, zeros = np.ones(16, np.float32), np.zeros(16, np.float32)
    parts = {"gamma": ones, "beta": zeros, "mean": zeros, "var": ones}
    return g.BatchNormalization(x, *(g.const(value, name) for name, value in parts.items()))


def batch_norm_and_dropout(g, x):
    return g.Dropout(batch_norm(g, x), 0.25, np.array(True))


def mlp_loss(w, x, target, loss):
    """The loss, its gradients and the outputs, in fp64."""
    hidden = np.tanh(x.astype(np.float64) @ w["w1"] + w["b1"])
    y = hidden @ w["w2"] + w["b2"]
    if loss == "mse":
        value, dy = np.mean((y - target) ** 2), 2 * (y - target) / y.size
    elif loss == "bce":
        value, dy = (
            np.mean(np.logaddexp(0, y) - y * target),
            (1 / (1 + np.exp(-y)) - target) / y.size,
        )
    else:
        hot = target[:, None] == np.arange(y.shape[1])
        logs, count = y - np.log(np.exp(y).sum(1, keepdims=True)), max(hot.sum(), 1)
        value, dy = -logs[hot].sum() / count, (np.exp(logs) * hot.any(1)[:, None] - hot) / count
    dh = dy @ w["w2"].T * (1 - hidden**2)
    return value, {"w1": x.T @ dh, "b1": dh.sum(0), "w2": hidden.T @ dy, "b2": dy.sum(0)}, y


@dataclass
class Reference:
    """Trains an mlp() in order. The fields are the flags, with PyTorch's defaults."""

    steps: int = 12
    batch_size: int = 16
    optimizer: str = "adamw"
    lr: float = 1e-3
    momentum: float = 0
    weight_decay: float | None = None
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    clip_norm: float = math.inf
    warmup: int = 0
    schedule: str = "constant"

    def flags(self):
        defaults = vars(Reference(steps=0, batch_size=0))
        given = {k.replace("_", "-"): v for k, v in vars(self).items() if v != defaults[k]}
        return ["--no-shuffle", *(f"--{key}={value}" for key, value in given.items())]

    def rate(self, done):
        if done < self.warmup:
            return self.lr * (done + 1) / self.warmup
        angle = math.pi * (done - self.warmup) / (self.steps - self.warmup)
        return self.lr * ((1 + math.cos(angle)) / 2 if self.schedule == "cosine" else 1)

    def update(self, weight, gradient, state, done):
        rate, decay = self.rate(done), self.weight_decay or 0
        if self.optimizer == "adamw":
            weight = weight * (1 - rate * (0.01 if self.weight_decay is None else decay))
        else:
            gradient = gradient + decay * weight
        if self.optimizer == "sgd":
            state[0] = self.momentum * state[0] + gradient
            return weight - rate * state[0]
        state[0] = self.beta1 * state[0] + (1 - self.beta1) * gradient
        state[1] = self.beta2 * state[1] + (1 - self.beta2) * gradient**2
        spread = np.sqrt(state[1] / (1 - self.beta2 ** (done + 1))) + self.epsilon
        return weight - rate * state[0] / (1 - self.beta1 ** (done + 1)) / spread

    def run(self, problem):
        """The losses and the trained weights."""
        weights = {name: w.astype(np.float64) for name, w in problem.start.items()}
        states, losses = {name: [0, 0] for name in weights}, []
        x, target = problem.data["x"], problem.data["target"]
        for done in range(self.steps):
            first = done % math.ceil(len(x) / self.batch_size) * self.batch_size
            rows = slice(first, first + self.batch_size)
            loss, gradients, _ = mlp_loss(weights, x[rows], target[rows], problem.loss)
            norm = math.sqrt(sum((g**2).sum() for g in gradients.values()))
            clip = min(self.clip_norm / (norm + 1e-6), 1)
            for name, gradient in gradients.items():
                weights[name] = self.update(weights[name], clip * gradient, states[name], done)
            losses.append(loss)
        return np.array(losses), weights
