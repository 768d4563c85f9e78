"""A tolerance for each output, the noise floor, and check --quick."""

import numpy as np
import pytest

import faults
from faults import Files, layers
from support import ampc, ampc_fails
from test_convert_traps import Net


@pytest.fixture
def heads(tmp_path):
    """Three outputs, each some 5e-4 off in fp16."""
    g = Net()
    names = ["logits", "present.0", "present.1=x"]
    for name in names:
        g.Neg(layers(g, g.rows(), 3), outputs=[name])
    return Files(g.finish(*names), tmp_path)


@pytest.mark.parametrize(
    ("flags", "expected", "status"),
    [
        (["logits=1e-2,present.*=5e-2"], [1e-2, 5e-2, 5e-2], 0),
        (["present.* = 1e-5"], [1e-2, 1e-5, 1e-5], 3),
        (["present.1=x=0.3,present.*=0.2", "0.1"], [0.1, 0.2, 0.3], 0),
        (["1e-5", "*=0.5,log*=0.25"], [0.25, 0.5, 0.5], 0),
    ],
)
def test_each_output_is_judged_by_its_own(heads, flags, expected, status):
    heads.convert()
    report = heads.check("--quick", *(f"--tolerance={flag}" for flag in flags), status=status)
    assert [output["tolerance"] for output in report["outputs"]] == expected
    deciding = max(report["outputs"], key=lambda output: output["error"] / output["tolerance"])
    assert (report["error"], report["tolerance"]) == (deciding["error"], deciding["tolerance"])


def test_calibrating_spends_only_on_the_strict_output(heads):
    outputs = heads.calibrate("--tolerance", "logits=1e-4")["accuracy"]["outputs"]
    assert outputs[0]["error"] <= 1e-4
    assert all(output["error"] > 3e-4 for output in outputs[1:])


@pytest.mark.parametrize(
    ("value", "words", "status"),
    [
        ("logit=1e-2", "did you mean logits?", 1),
        ("logits=", "not a number above 0", 2),
        ("=1e-2", "names no output", 2),
        ("logits=1e-2,", "empty item", 2),
    ],
)
def test_a_bad_tolerance_is_named(heads, value, words, status):
    arguments = heads.model, heads.model, "--input", heads.data, "--tolerance", value
    ampc_fails(words, "check", *arguments, status=status)


def test_the_noise_floor_of_a_calm_model_is_that_of_fp32(heads):
    for report in heads.calibrate()["accuracy"], heads.check(status=0), heads.convert()["probe"]:
        assert 1e-8 < report["noise_floor"] < 1e-5 and not report["chaotic"]


def test_the_noise_floor_foretells_how_far_another_runtime_is(tmp_path):
    files = Files(faults.a_recurrence_is_chaotic(), tmp_path)
    (own,), (other,) = files.case.run(), files.case.onnxruntime()
    assert np.linalg.norm(own - other) > 0.1 * np.linalg.norm(other)
    files.convert()
    report = files.check("--quick", status=3)
    assert report["chaotic"] and report["noise_floor"] > 0.1
    flags = "--calibrate", files.data
    assert "out of reach" in ampc("convert", files.model, "-o", files.mixed, *flags).stdout


def test_an_element_still_equals_its_maximum_when_nudged(tmp_path):
    g = Net()
    heat = g.conv(g.image())
    peaks = g.Equal(heat, g.MaxPool(heat, kernel_shape=[3, 3], pads=[1] * 4))
    files = Files(g.finish(g.Where(peaks, heat, 0.0)), tmp_path)
    files.convert("--policy", "f32")
    assert files.check(status=0)["noise_floor"] < 1e-5


def test_a_quick_check_names_the_fault_and_searches_for_no_flag(tmp_path):
    files = Files(faults.a_product_overflows(), tmp_path)
    files.convert_blind()
    full, quick = files.check(status=3), files.check("--quick", status=3)
    assert full["mend"] and quick == full | {"mend": None}
