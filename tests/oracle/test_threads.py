"""Results are right however few threads OpenMP grants."""

import os

import numpy as np
import pytest

from backends import both_backends, switches
from support import Graph, ampc, assert_close, normal
from training_runs import F32, SGD, Problem, weights_of

ASKED = 2 * os.cpu_count() + 1  # more than OMP_DYNAMIC would grant
every_shortage = pytest.mark.parametrize(
    "variable",
    ["OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=2", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"],
)


def convolution_and_product(rng):
    g = Graph(17)
    x = g.input(normal(rng, 8, 16, 12, 12), "x", ["N", 16, 12, 12])
    features = g.Flatten(g.Conv(x, normal(rng, 32, 16, 3, 3) / 12))
    return g.case(g.MatMul(features, normal(rng, 3200, 256) / 56))


@every_shortage
@both_backends
@pytest.mark.parametrize("flags", [[], ["--strict"]])
def test_a_run_is_right(rng, variable, backend, flags):
    case = convolution_and_product(rng)
    got = case.run("--threads", ASKED, *flags, env=switches(backend) | dict([variable.split("=")]))
    assert_close(got, case.onnxruntime())


@every_shortage
@both_backends
def test_a_training_step_is_right(tmp_path, rng, variable, backend):
    case = convolution_and_product(rng)
    data = {**case.feeds, "target": np.zeros((8, 256), np.float32)}
    problem, flags = Problem(tmp_path, case.model, data, "mse"), [*F32, *SGD, "--lr", 1]
    want = problem.train(*flags, "--threads", 1).weights
    assert not any(np.allclose(want[name], w) for name, w in weights_of(case.model).items())
    env = os.environ | switches(backend) | dict([variable.split("=")])
    got = problem.outcome(ampc(*problem.arguments(*flags, "--threads", ASKED), env=env)).weights
    assert_close(list(got.values()), list(want.values()))
