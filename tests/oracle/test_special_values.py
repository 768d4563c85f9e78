"""NaN and infinity pass through every fused epilogue, to the outputs and to the loss scaler."""

import numpy as np
import pytest

from backends import every_isa, switches
from support import Graph, assert_close, f32, normal
from training_runs import SGD, Problem

CHANNELS = 32
HALF = "--arithmetic=half"
every_way = pytest.mark.parametrize(
    ("backend", "flags"),
    [
        pytest.param("onednn", ["--policy=f32"], id="onednn"),
        pytest.param("ampc", ["--policy=f32"], id="ampc"),
        pytest.param("onednn", ["--dtype=bf16", HALF], id="onednn-bf16"),
        pytest.param("ampc", ["--dtype=bf16", HALF], id="ampc-bf16"),
        pytest.param("default", ["--dtype=fp16", HALF], id="fp16"),
    ],
)

# Each takes a layer's result and another tensor of that shape.
EPILOGUES = {
    "bias": lambda g, y, other: y,
    "relu": lambda g, y, other: g.Relu(y),
    "clip": lambda g, y, other: g.Clip(y, 0.0, 6.0),
    "upper bound": lambda g, y, other: g.Clip(y, None, 6.0),
    "gelu": lambda g, y, other: g.Gelu(y),
    "tanh gelu": lambda g, y, other: g.Gelu(y, approximate="tanh"),
    "residual": lambda g, y, other: g.Add(y, other),
    "residual and relu": lambda g, y, other: g.Relu(g.Add(y, other)),
}


def layers(g, rng):
    """Each kind of layer. Weights are positive, so a sum with one infinity is that infinity."""

    def positive(*shape):
        return f32(rng.uniform(0.5, 1, shape) / 16)

    def conv(x, *shape, **attributes):
        return g.Conv(x, positive(CHANNELS, *shape), normal(rng, CHANNELS), **attributes)

    return [
        lambda x: g.Add(g.MatMul(x, positive(CHANNELS, CHANNELS)), normal(rng, CHANNELS)),
        lambda x: conv(x, CHANNELS, 1, 1),
        lambda x: conv(x, CHANNELS, 3, 1, pads=[1, 0, 1, 0]),
        lambda x: conv(x, 1, 3, 3, pads=[1] * 4, group=CHANNELS),
    ]


def spoiled(rng, row):
    """Three images, with one special value each."""
    x = normal(rng, 3, CHANNELS, 8, CHANNELS)
    x[:, 5, row, 7] = np.nan, np.inf, -np.inf
    return x


@every_isa
@every_way
def test_they_reach_the_outputs(rng, backend, flags, isa):
    g = Graph(20)
    x, outputs = g.input(spoiled(rng, 1)), []
    for layer in layers(g, rng):
        other = layer(g.input(spoiled(rng, 6)))
        outputs += [end(g, layer(x), other) for end in EPILOGUES.values()]
    case, env = g.case(*outputs), switches(backend, isa)
    operators = {node["op"] for node in case.profile(*flags, env=env)}
    assert not operators & {"Relu", "Clip", "Gelu", "Add"}

    unfused = case.run("--strict")
    assert np.isposinf(unfused[0][1]).any() and np.isneginf(unfused[0][2]).any()
    for got, want in zip(case.run(*flags, env=env), unfused, strict=True):
        assert np.isnan(want[0]).any()
        assert_close(got, want, atol=0.05)


@every_way
def test_they_pass_a_wide_three_by_three_convolution(rng, backend, flags):
    """Winograd's method subtracts neighbours, so an infinity may arrive as NaN."""
    g, x = Graph(20), spoiled(rng, 1)
    y = g.Conv(g.input(x), np.ones((CHANNELS, CHANNELS, 3, 3), np.float32), pads=[1] * 4)
    (got,) = g.case(g.Relu(y)).run(*flags, env=switches(backend))
    assert np.isnan(got[0, :, 0:3, 6:9]).all() and not np.isfinite(got[1, :, 0:3, 6:9]).any()
    assert np.isfinite(got[:, :, 4:]).all()


@every_way
@pytest.mark.parametrize("epilogue", ["relu", "clip", "gelu", "residual and relu"])
def test_they_reach_the_loss_scaler(tmp_path, rng, backend, flags, epilogue):
    """The second batch has a 0 / 0 and the fourth a 1 / 0, since data itself must be finite."""
    g, x = Graph(20), normal(rng, 5, CHANNELS, 8, CHANNELS)
    data = {"x": x, "divisor": np.ones_like(x), "target": np.zeros_like(x)}
    x[[1, 3], 5, 1, 7], data["divisor"][[1, 3], 5, 1, 7] = (0, 1), 0
    y = g.Div(*(g.input(x, name, ["N", *x.shape[1:]]) for name in ("x", "divisor")))
    for layer in layers(g, rng):
        y = EPILOGUES[epilogue](g, layer(y), y)
    problem = Problem(tmp_path, g.case(y).model, data, "mse")
    scaling = "--loss-scale=dynamic", "--initial-scale=16"
    flags = *flags, *scaling, *SGD, "--lr=1e-6", "--batch-size=1", "--no-shuffle"
    outcome = problem.train(*flags, env=switches(backend))
    assert [step["skipped"] for step in outcome.steps] == [False, True, False, True, False]
    assert [step["scale"] for step in outcome.steps] == [16, 16, 8, 8, 4]
    assert outcome.steps[1]["loss"] is None  # as JSON has no NaN
    assert all(np.isfinite(weights).all() for weights in outcome.weights.values())
