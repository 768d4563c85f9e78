"""A training loop of one's own, in Python."""

import numpy as np
import pytest

from support import Graph, f32, normal, relative_error
from training_runs import batch_norm, mlp, mlp_loss, mlp_model, weights_of

SGD = {"optimizer": "sgd", "lr": 0.1}


def assert_same(got, want, bound=0.0):
    assert got.keys() == want.keys()
    assert all(relative_error(got[name], want[name]) <= bound for name in want)


def test_the_halves_of_a_step_make_a_step(package, tmp_path, rng):
    problem = mlp(tmp_path, rng)
    whole, halves = (
        package.Trainer(problem.model, loss="mse", policy="f32", batch_size=50, no_shuffle=True)
        for _ in range(2)
    )
    want_loss, want, y = mlp_loss(problem.start, problem.data["x"], problem.data["target"], "mse")
    loss, gradients, outputs = halves.gradients(problem.data, outputs=True)
    assert_same(gradients | outputs, want | {"y": y}, 1e-5)
    assert halves.update(gradients).loss == loss == pytest.approx(want_loss, 1e-5)
    assert whole.epoch(problem.data) == pytest.approx(loss)
    assert_same(halves.weights(), whole.weights(), 1e-6)
    assert halves.gradients(problem.data).outputs is None
    with pytest.raises(package.InvalidError, match="the labels are missing"):
        halves.gradients({"x": problem.data["x"]}, outputs=True)


def test_a_gradient_of_ones_own_counts_though_the_batch_has_no_labels(package, tmp_path, rng):
    problem = mlp(tmp_path, rng, "cross-entropy")
    trainer = package.Trainer(problem.model, loss="cross-entropy", **SGD)
    gradients = trainer.gradients(problem.data | {"target": np.full(50, -100)}).gradients
    assert trainer.update({name: each + 1 for name, each in gradients.items()}).loss == 0
    assert_same(trainer.weights(), {name: w - 0.1 for name, w in problem.start.items()}, 1e-6)


def test_weights_are_set_all_or_none(package, tmp_path, rng):
    problem = mlp(tmp_path, rng, between=batch_norm)
    trainer = package.Trainer(problem.model, loss="mse", policy="f32", lr=0)
    gradients = trainer.gradients(problem.data).gradients
    new = {"w2": np.zeros((16, 4)), "mean": normal(rng, 16)}
    trainer.set_weights(new)
    for words, bad in {
        "'w3' is not a trained weight": {"w3": f32([1])},
        r"'b2' is fp32 \[1\], not fp32 \[4\]": {"b2": f32([1])},
        "'b2' holds NaN or an infinity": {"b2": np.full(4, 1e300)},
    }.items():
        with pytest.raises(package.InvalidError, match=words):
            trainer.set_weights({"w1": problem.start["w1"] + 1} | bad)
    assert trainer.evaluate(problem.data).loss == pytest.approx(
        np.mean(problem.data["target"] ** 2)
    )
    trainer.update(gradients)
    weights = trainer.weights()
    assert_same({name: weights[name] for name in ("w1", *new)}, {"w1": problem.start["w1"]} | new)


@pytest.mark.parametrize(("policy", "bound"), [("f32", 1e-5), ("p=f32,c=f16,o=f32", 5e-3)])
def test_a_custom_loss_trains_as_the_same_loss_built_in(package, rng, policy, bound):
    """With batch norm and dropout, and gradients that would vanish in fp16 without the scale."""
    model = mlp_model(rng, between=lambda g, x: g.Dropout(batch_norm(g, x), 0.25, np.array(True)))
    x, target = normal(rng, 20, 6), normal(rng, 20, 4)
    options = {"policy": policy, "optimizer": "sgd"}
    built_in = package.Trainer(model, loss="mse", lr=0.1, loss_scale=64, **options)
    custom = package.Trainer(model, loss="custom", lr=0.1 * 2**24, loss_scale=2**30, **options)
    for _ in range(3):
        errors = custom.forward({"x": x})["y"] - target
        custom.forward({"x": x[:2]}, training=False)
        step = custom.update(custom.backward({"y": errors / 40 / 2**24}, np.mean(errors**2)))
        assert step.loss == pytest.approx(built_in.step({"x": x, "target": target}).loss, bound)
    assert_same(custom.weights(), built_in.weights(), bound)
    errors = custom.forward({"x": x}, training=False)["y"] - target
    want = built_in.evaluate({"x": x, "target": target}).loss
    assert np.mean(errors**2) == pytest.approx(want, bound)


def two_heads(rng):
    g = Graph(17)
    x, on = g.input(normal(rng, 5, 8), "x", ["N", 8]), np.array(True)
    first = g.Dropout(g.Mul(x, g.const(normal(rng, 8), "u")), 0.5, on, outputs=["a"])
    second = g.Dropout(g.Mul(x, g.const(normal(rng, 8), "v")), 0.5, on)
    return g.case(first, g.Transpose(second, outputs=["b"])).model


@pytest.mark.filterwarnings("ignore:no gradient of 'b' reaches 'u'")
@pytest.mark.parametrize(("given", "loss_on"), [("ab", None), ("b", None), ("b", "b")])
def test_each_output_takes_a_gradient_through_the_same_dropout(package, rng, given, loss_on):
    model = two_heads(rng)
    start = weights_of(model)
    trainer = package.Trainer(model, loss="custom", policy="f32", loss_on=loss_on)
    for _ in range(2):  # accumulated batches draw anew
        outputs = trainer.forward({"x": normal(rng, 5, 8)})
        slopes = {name: normal(rng, *outputs[name].shape) for name in given}
        want = {
            "u": (slopes.get("a", 0) * outputs["a"]).sum(0) / start["u"],
            "v": (slopes["b"] * outputs["b"]).sum(1) / start["v"],
        }
        assert_same(trainer.backward(slopes), {"v": want["v"]} if loss_on else want, 1e-5)


def test_an_overflow_in_a_custom_step_lowers_the_scale(package, rng):
    trainer = package.Trainer(mlp_model(rng), loss="custom", **SGD)
    before = trainer.weights()
    outputs = trainer.forward({"x": normal(rng, 3, 6)})
    step = trainer.update(trainer.backward({"y": np.full_like(outputs["y"], 100)}))
    assert step.skipped and "the gradient of node 'second'" in step.overflow
    assert trainer.scaler == (32768, 0, True)
    assert_same(trainer.weights(), before)


def test_a_custom_loss_is_used_in_its_order(package, tmp_path, rng):
    problem, x = mlp(tmp_path, rng), {"x": normal(rng, 3, 6)}
    trainer, slope = package.Trainer(problem.model, loss="custom"), {"y": np.zeros((3, 4))}
    for spoil in (trainer.backward, lambda _: trainer.set_weights({})):
        trainer.forward(x)
        with pytest.raises(
            package.InvalidError, match=r"not floats of the output's shape \[3, 4\]"
        ):
            trainer.backward({"y": np.zeros((4, 3))})
        with pytest.raises(package.InvalidError, match="'z' is not an output"):
            trainer.backward(slope | {"z": f32(0)})
        spoil(slope)
        with pytest.raises(package.UsageError, match="needs a forward pass of its own"):
            trainer.backward(slope)
    for call in trainer.fit, trainer.step, trainer.gradients:
        with pytest.raises(package.UsageError, match="for a loop of your own"):
            call(problem.data)
    with pytest.raises(package.UsageError, match="whose loss is 'custom'"):
        package.Trainer(problem.model, loss="mse").forward(x)


def test_the_loss_scaler(package):
    scaler = package.LossScaler(initial_scale=1024, scale_period=2)
    scaled = scaler.scale({"w": np.float16([2**-20, 3]), "n": np.int64([7])})
    assert scaled["w"].dtype == np.float16 and list(scaled["w"]) == [2**-10, 3072]
    unscaled = scaler.unscale(scaled)
    assert unscaled["w"].dtype == np.float32 and list(unscaled["w"]) == [2**-20, 3]
    assert list(unscaled["n"]) == [7]
    states = []
    for finite in False, True, True:
        scaler.adjust(finite)
        states.append((scaler.value, scaler.good_steps, scaler.overflowed))
    assert states == [(512, 0, True), (512, 1, False), (1024, 0, False)]
    assert package.LossScaler().value == 65536 and package.LossScaler(dtype="bf16").value == 1
