"""The Python package's calibration, check and training, judged by the command."""

import json
import re
import signal
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import faults
from installation import DIGITS, SAMPLE, call, interrupted
from support import ROOT, Graph, ampc, assert_close, normal

IMAGES = np.load(SAMPLE)["image"]
ROWS = {"image": IMAGES, "target": np.arange(32) % 10}


@pytest.fixture
def overflowing(rng, tmp_path):
    """A model whose first product passes fp16's range on its sample, and that sample."""
    g = Graph(opset=17)
    x = g.input(normal(rng, 4, 32) * 1000, "x")
    y = g.MatMul(x, normal(rng, 32, 32) * 100, name="large")
    case = g.case(g.MatMul(y, normal(rng, 32, 32) / 100, name="small"))
    onnx.save(case.model, tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", **case.feeds)
    return tmp_path / "model.onnx", tmp_path / "sample.npz"


def test_samples_in_any_form_calibrate_like_the_command(package, overflowing, tmp_path):
    model, sample = overflowing
    ampc("convert", model, "-o", tmp_path / "half.onnx", "--calibrate", sample)
    expected, x = (tmp_path / "half.onnx").read_bytes(), np.load(sample)["x"]
    assert package.convert(model).to_bytes() != expected
    for samples in sample, x, {"x": x}, [x], iter([{"x": x}]):
        mixed = package.convert(model, calibrate=samples)
        assert mixed.to_bytes() == expected
    assert "accuracy" in mixed.summary()
    mixed.save_report(tmp_path / "page.html", x)
    assert "large" in (tmp_path / "page.html").read_text()
    with pytest.raises(package.UsageError, match="no samples"):
        package.convert(model, calibrate=[])
    with pytest.raises(package.InaccurateError):
        package.convert(
            model, tmp_path / "never.onnx", calibrate=x, half_inputs="*", tolerance=1e-6
        )
    assert not (tmp_path / "never.onnx").exists()


def test_check_reports_what_the_command_does(package, overflowing, tmp_path):
    model, sample = overflowing
    half = tmp_path / "half.onnx"
    package.convert(model, half, probe=False)
    expected = json.loads(ampc("check", model, half, "--input", sample, "--json", status=3).stdout)
    result = package.check(model, half, sample)
    assert not result and not result.passed and result.report() == expected
    assert not package.check(onnx.load(model), half.read_bytes(), np.load(sample))
    result.save_report(tmp_path / "page.html")
    assert "large" in (tmp_path / "page.html").read_text()
    assert package.check(DIGITS, package.convert(DIGITS), shape="batch=2", tolerance=0.05)


def test_training_gives_the_commands_bytes(package, tmp_path):
    data, theirs, log = tmp_path / "data.npz", tmp_path / "theirs.onnx", tmp_path / "log.jsonl"
    np.savez(data, **ROWS)
    flags = [
        "--loss",
        "cross-entropy",
        "--epochs",
        2,
        "--batch-size",
        8,
        "--lr",
        1e-3,
        "--no-shuffle",
    ]
    ampc("train", DIGITS, "--data", data, "-o", theirs, "--log", log, *flags)
    losses = [json.loads(line)["loss"] for line in log.read_text().splitlines()]
    options = {
        "loss": "cross-entropy",
        "epochs": 2,
        "batch_size": 8,
        "lr": 1e-3,
        "no_shuffle": True,
    }
    for model, rows in (DIGITS, data), (onnx.load(DIGITS), ROWS):
        steps, ours = [], tmp_path / "ours.onnx"
        trained = package.train(model, rows, ours, validate=rows, on_step=steps.append, **options)
        assert ours.read_bytes() == trained.to_bytes() == theirs.read_bytes()
        assert [step.loss for step in steps] == pytest.approx(losses, rel=1e-14)  # 15 digits
        assert steps[-1][:2] == (8, 8) and 0 <= steps[-1].validation_accuracy <= 1


def test_a_loop_of_ones_own_learns(package, tmp_path):
    trainer = package.Trainer(DIGITS, loss="cross-entropy", optimizer="adam", lr=3e-3, dtype="bf16")
    steps = [trainer.step(ROWS) for _ in range(20)]
    assert [step.step for step in steps] == list(range(1, 21))
    assert steps[-1].loss < steps[0].loss / 2
    assert trainer.evaluate(ROWS).accuracy > 0.3
    trainer.set_learning_rate(1e-5)
    assert trainer.step(ROWS).learning_rate == 1e-5
    trainer.save_report(tmp_path / "page.html")
    assert "loss" in (tmp_path / "page.html").read_text()
    stored = {t.name: numpy_helper.to_array(t) for t in trainer.model().to_onnx().graph.initializer}
    assert_close(trainer.weights()["conv1.weight"], stored["conv1.weight"], 0, 0)
    with pytest.raises(ValueError, match="target"):
        trainer.step({"image": IMAGES})


def test_ctrl_c_leaves_a_checkpoint_that_resumes_to_the_same_bytes(package, tmp_path):
    options = {"loss": "cross-entropy", "steps": 6, "batch_size": 8}
    checkpoint = tmp_path / "state.safetensors"

    def interrupt(step):
        if step.step == 3:
            signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        package.train(DIGITS, ROWS, checkpoint=checkpoint, on_step=interrupt, **options)
    steps = []
    resumed = package.train(DIGITS, ROWS, resume=checkpoint, on_step=steps.append, **options)
    assert [step.step for step in steps] == [4, 5, 6]
    assert resumed.to_bytes() == package.train(DIGITS, ROWS, **options).to_bytes()


def test_ctrl_c_within_a_step_leaves_a_checkpoint_too(package, tmp_path):
    options = {"loss": "cross-entropy", "steps": 1 << 40}
    state = tmp_path / "state.safetensors"
    trainer = package.Trainer(DIGITS, checkpoint=state, checkpoint_every=1 << 40, **options)
    with interrupted():
        trainer.fit(ROWS)
    resumed = package.Trainer(DIGITS, resume=state, **options)
    assert resumed.model().to_bytes() == trainer.model().to_bytes()


def test_on_step_ends_training_early(package):
    steps = []

    def watch(step):
        steps.append(step.step)
        return step.step == 2

    package.train(DIGITS, ROWS, loss="cross-entropy", steps=50, on_step=watch)
    assert steps == [1, 2]


def test_the_code_in_the_docs_runs(site, tmp_path):
    page = (ROOT / "docs" / "python.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    (tmp_path / "models").symlink_to(ROOT / "models")
    call(sys.executable, "-c", "\n".join(blocks), env={"PYTHONPATH": str(site)}, cwd=tmp_path)
    assert {path.name for path in tmp_path.glob("*.onnx")} == {"half.onnx", "tuned.onnx"}


def test_the_probe_warns_in_python_and_in_the_drop_in(package):
    model = faults.every_weight_cancels().model
    with pytest.warns(package.AccuracyWarning, match="Node 'culprit'"):
        assert package.convert(model).summary()["probe"]["warnings"]
    with pytest.warns(package.AccuracyWarning, match="Node 'culprit'") as caught:
        package.float16.convert_float_to_float16(model, keep_io_types=True)
    assert caught[0].filename == __file__
    assert package.convert(model, probe=False).summary()["probe"] is None
    assert package.convert(model, no_probe=True).summary()["probe"] is None


@pytest.mark.parametrize(
    ("cap", "words"), [({"max_memory": "7M"}, "max-memory"), ({"timeout": 3}, "timeout")]
)
def test_a_cap_skips_the_probe_and_not_the_conversion(package, caplog, rng, cap, words):
    g = Graph(17)
    x, weight = g.input(normal(rng, 1024, 1024)), g.const(normal(rng, 1024, 1024) / 32)
    for _ in range(1000):
        x = g.MatMul(x, weight)
    summary = package.convert(g.case(x).model, **cap).summary()
    assert summary["probe"] is None and summary["nodes"]["half"] == 1000
    assert "the probe was skipped" in caplog.text and words in caplog.text


def test_tolerances_may_be_a_mapping_and_a_check_quick(package, overflowing):
    model, sample = overflowing
    (output,) = package.Model(model).outputs
    half = package.convert(model, probe=False)
    report = package.check(model, half, sample, tolerance={output.name: 0.5}, quick=True).report()
    assert (report["tolerance"], report["fault"]["node"], report["mend"]) == (0.5, "large", None)
