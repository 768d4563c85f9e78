"""A small transformer, decoder and CNN, as exporters write them, with seeded random weights."""

import math

import numpy as np

from support import Graph, f32, normal
from training_runs import Problem

WIDTH, HEADS, TOKENS = 64, 4, 50


class Network(Graph):
    def __init__(self, rng):
        super().__init__(20)
        self.rng = rng

    def weight(self, *shape, inputs):
        return normal(self.rng, *shape) / f32(math.sqrt(inputs))

    def vector(self, size, center=0):
        return center + normal(self.rng, size) / 8

    def dense(self, x, inputs=WIDTH, outputs=WIDTH):
        product = self.MatMul(x, self.weight(inputs, outputs, inputs=inputs))
        return self.Add(product, self.vector(outputs))

    def norm(self, x):
        return self.LayerNormalization(x, self.vector(WIDTH, 1), self.vector(WIDTH))

    def embed(self, batch, length):
        ids = self.input(self.rng.integers(0, TOKENS, (batch, length)), "ids", ["B", "L"])
        return self.Gather(normal(self.rng, TOKENS, WIDTH), ids)

    def heads(self, x):
        split = self.Reshape(self.dense(x), [0, 0, HEADS, WIDTH // HEADS])
        return self.Transpose(split, perm=[0, 2, 1, 3])

    def attend(self, q, k, v, mask=None):
        scores = self.MatMul(q, self.Transpose(k, perm=[0, 1, 3, 2]))
        scores = self.Div(scores, math.sqrt(WIDTH / HEADS))
        mixed = self.MatMul(self.Softmax(self.Add(scores, mask) if mask else scores), v)
        return self.dense(self.Reshape(self.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH]))

    def feed_forward(self, x):
        return self.dense(self.Gelu(self.dense(x, outputs=3 * WIDTH)), inputs=3 * WIDTH)

    def conv(self, x, inputs, outputs, size, stride=1, group=1):
        filters = self.weight(
            outputs, inputs // group, size, size, inputs=inputs // group * size**2
        )
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.Conv(x, filters, self.vector(outputs), group=group, **window)

    def batch_norm(self, x, channels):
        parameters = (self.vector(channels, center) for center in (1, 0, 0, 1))
        return self.BatchNormalization(x, *parameters)


def transformer(rng):
    g = Network(rng)
    x = g.norm(g.embed(4, 19))
    for _ in range(2):
        x = g.norm(g.Add(g.attend(g.heads(x), g.heads(x), g.heads(x)), x))
        x = g.norm(g.Add(g.feed_forward(x), x))
    return g.case(g.dense(x, outputs=TOKENS))


def decoder(rng, length=3, past=21):
    """Its outputs are the logits, and each layer's keys and values with the past ones."""
    g, caches = Network(rng), []
    x = g.embed(4, length)
    causal = np.triu(np.full((length, past + length), -np.inf, np.float32), past + 1)
    mask = g.input(np.tile(causal, (4, 1, 1, 1)), "mask", ["B", 1, "L", "T"])

    def cached(new):
        old = normal(rng, 4, HEADS, past, WIDTH // HEADS)
        caches.append(g.Concat(g.input(old, dims=["B", HEADS, "P", old.shape[3]]), new, axis=2))
        return caches[-1]

    for _ in range(2):
        h = g.norm(x)
        x = g.Add(x, g.attend(g.heads(h), cached(g.heads(h)), cached(g.heads(h)), mask))
        x = g.Add(x, g.feed_forward(g.norm(x)))
    return g.case(g.dense(g.norm(x), outputs=TOKENS), *caches)


def cnn(rng):
    """A stem, a residual block, an inverted one, and a classifier."""
    g = Network(rng)
    x = g.input(normal(rng, 4, 3, 30, 26), "image", ["B", 3, 30, 26])
    x = g.Relu(g.batch_norm(g.conv(x, 3, 32, 5, stride=2), 32))
    x = g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
    y = g.Relu(g.batch_norm(g.conv(x, 32, 32, 3), 32))
    x = g.Relu(g.Add(g.batch_norm(g.conv(y, 32, 32, 3), 32), x))
    y = g.Clip(g.conv(x, 32, 144, 1), 0.0, 6.0)
    y = g.Clip(g.conv(y, 144, 144, 3, stride=2, group=144), 0.0, 6.0)
    x = g.Flatten(g.GlobalAveragePool(g.conv(y, 144, WIDTH, 1)))
    return g.case(g.Gemm(x, g.weight(TOKENS, WIDTH, inputs=WIDTH), g.vector(TOKENS), transB=1))


def regression(folder, rng, case):
    """The problem of fitting the case's first output to noise, in one batch."""
    del case.model.graph.output[1:]
    target = normal(rng, *case.onnxruntime()[0].shape)
    return Problem(folder, case.model, {**case.feeds, "target": target}, "mse")
