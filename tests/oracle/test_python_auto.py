"""The stand-ins for onnxconverter-common's automatic conversions, and folders from Python."""

import inspect
import os
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from support import Case, Graph, normal

FP32, FP16 = TensorProto.FLOAT, TensorProto.FLOAT16
CPU = ["CPUExecutionProvider"]


@pytest.fixture
def case(rng):
    """Only the layer "delicate" matters to the output's accuracy."""
    g = Graph(opset=17)
    x = g.input(normal(rng, 4, 32), "x")
    faint = g.Mul(g.MatMul(x, g.const(normal(rng, 32, 32), "faint")), 1e-3)
    return g.case(g.Add(g.MatMul(x, g.const(normal(rng, 32, 32), "delicate")), faint))


@pytest.fixture
def source(case, tmp_path):
    onnx.save(case.model, tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


def half_weights(model):
    return {t.name for t in model.graph.initializer if t.data_type == FP16 and t.dims}


def assert_holds(case, half, rtol, atol):
    result = Case(half, case.feeds)
    for outputs in result.onnxruntime(), result.strict():
        assert np.allclose(case.onnxruntime()[0], outputs[0], rtol, atol)


def test_the_signatures_are_onnxconverter_commons(package):
    def signature(module, name):
        function = getattr(getattr(package, module), name)
        assert function is getattr(package, name)
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    needed = inspect.Parameter.empty
    assert signature("auto_mixed_precision", "auto_convert_mixed_precision") == [
        *((name, needed) for name in ("model", "feed_dict")),
        *((name, None) for name in ("validate_fn", "rtol", "atol")),
        ("keep_io_types", False),
    ]
    names = "source_model_path", "input_feed", "target_model_path", "provider"
    module = "auto_mixed_precision_model_path"
    assert signature(module, "auto_convert_mixed_precision_model_path") == [
        *((name, needed) for name in names),
        *((name, None) for name in ("location", "customized_validate_func", "rtol", "atol")),
        ("keep_io_types", True),
        ("verbose", False),
    ]


@pytest.mark.parametrize(("atol", "half"), [(0.1, {"faint", "delicate"}), (1e-4, {"faint"})])
def test_as_much_is_half_as_the_bounds_allow(package, case, atol, half):
    result = package.auto_convert_mixed_precision(
        case.model, case.feeds, atol=atol, keep_io_types=True
    )
    assert half_weights(result) == half
    assert_holds(case, result, 1e-5, atol)


def test_a_validate_fn_holds_too_and_needs_no_onnxruntime(package, case, monkeypatch):
    def is_near(expected, outputs):
        return np.abs(expected[0] - outputs[0]).max() < 1e-4

    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = package.auto_convert_mixed_precision(case.model, case.feeds, is_near, 1, 1, True)
    assert half_weights(result) == {"faint"}
    assert_holds(case, result, 0, 1e-4)


def test_an_overflow_that_onnxruntime_hides_is_avoided(package, rng):
    g = Graph(opset=17)
    large = g.MatMul(g.input(normal(rng, 4, 32) * 300), normal(rng, 32, 32) * 300)
    case = g.case(g.MatMul(large, normal(rng, 32, 8) / 1e3))
    result = package.auto_convert_mixed_precision(case.model, case.feeds, None, 1e-2, 10, True)
    assert half_weights(result)
    assert_holds(case, result, 1e-2, 10)


def test_inputs_and_outputs_become_half_unless_kept(package, case):
    graph = package.auto_convert_mixed_precision(case.model, case.feeds, atol=0.1).graph
    assert [port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)] == [FP16] * 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "give validate_fn, rtol or atol"),
        ({"validate_fn": lambda a, b: False}, "the original model's own outputs"),
        ({"rtol": 1e-6}, "pass keep_io_types=True"),
    ],
)
def test_what_cannot_hold_is_a_value_error(package, case, arguments, words):
    with pytest.raises(ValueError, match=words):
        package.auto_convert_mixed_precision(case.model, case.feeds, **arguments)


def test_a_result_without_any_half_warns(package, case):
    with pytest.warns(package.AccuracyWarning, match="stays in fp32") as caught:
        result = package.auto_convert_mixed_precision(case.model, case.feeds, None, 0, 0, True)
    assert not half_weights(result) and caught[0].filename == __file__


def test_a_model_that_only_onnxruntime_runs_is_still_validated(package, rng):
    g = Graph(opset=17)
    x = g.MatMul(g.input(normal(rng, 32, 32)), g.const(normal(rng, 32, 32), "w"))
    case = g.case(g.Relu(g.Inverse(g.Add(x, 99 * np.eye(32, dtype="f")), domain="com.microsoft")))
    case.model.graph.output[0].type.tensor_type.elem_type = FP32
    result = package.auto_convert_mixed_precision(case.model, case.feeds, None, 0, 1e-3, True)
    assert half_weights(result) == {"w"}
    with pytest.raises(package.UnsupportedError, match=r"fails the validation.*Inverse"):
        package.auto_convert_mixed_precision(case.model, case.feeds, None, 0, 1e-12, True)


def test_the_path_function_writes_the_model_and_its_data(package, case, source, tmp_path, capsys):
    convert, target = package.auto_convert_mixed_precision_model_path, tmp_path / "new/half.onnx"
    assert convert(source, case.feeds, str(target), CPU, atol=1e-4) is None
    assert sorted(os.listdir(target.parent)) == ["fp16_tensor.data", "half.onnx"]
    assert half_weights(onnx.load(target)) == {"faint"} and not capsys.readouterr().out
    assert_holds(case, onnx.load(target), 1e-3, 1e-4)

    convert(source, case.feeds, target, CPU, "w.bin", lambda a, b: True, 0, 0, verbose=True)
    assert half_weights(onnx.load(target)) == {"faint", "delicate"}
    assert (target.parent / "w.bin").exists() and "passes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"provider": ["AbsentExecutionProvider"]}, "has no AbsentExecutionProvider"),
        ({"provider": CPU, "location": "model.onnx"}, "is there already"),
        ({"provider": CPU, "keep_io_types": False, "rtol": 0}, "pass keep_io_types=True"),
    ],
)
def test_a_failure_writes_nothing(package, case, source, tmp_path, arguments, words):
    with pytest.raises(ValueError, match=words):
        package.auto_convert_mixed_precision_model_path(
            source, case.feeds, tmp_path / "half.onnx", **arguments
        )
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_a_result_too_large_for_one_message_comes_whole(package, source, monkeypatch):
    def refuse(_):
        raise package.UnsupportedError("it is over 2 GB")

    def weights(model):
        return [onnx.numpy_helper.to_array(t).tobytes() for t in model.graph.initializer]

    usual = package.convert_float_to_float16_model_path(source)
    monkeypatch.setattr(package.Model, "to_bytes", refuse)
    large = package.convert_float_to_float16_model_path(source)
    assert weights(large) == weights(usual) and large.graph.node == usual.graph.node


def test_a_folder_converts(package, source, tmp_path):
    report = package.convert_folder(tmp_path, tmp_path / "half", deny=["Add"])
    assert [model["path"] for model in report["models"]] == ["model.onnx"]
    assert half_weights(onnx.load(tmp_path / "half/model.onnx")) == {"faint", "delicate"}
    with pytest.raises(package.UsageError, match="is the input"):
        package.convert_folder(tmp_path, tmp_path)


def test_a_second_model_in_the_folder_leaves_the_first_ones_data(package, case, source, tmp_path):
    def convert(name):
        target = tmp_path / name
        package.auto_convert_mixed_precision_model_path(source, case.feeds, target, CPU, atol=1)
        weights = onnx.load(target, load_external_data=False).graph.initializer
        return {e.value for tensor in weights for e in tensor.external_data if e.key == "location"}

    assert convert("first.onnx") == convert("first.onnx") == {"fp16_tensor.data"}
    assert convert("second.onnx") == convert("second.onnx") == {"second.onnx.data"}


def two_outputs(rng, second):
    g = Graph(opset=17)
    x = g.input(normal(rng, 4, 32), "x")
    harmless = g.Tanh(g.MatMul(x, g.const(normal(rng, 32, 32) / 8, "harmless")))
    return g.case(harmless, second(g, g.MatMul(x, g.const(normal(rng, 32, 32), "other"))))


def test_only_the_output_that_fails_is_tightened(package, rng):
    case = two_outputs(rng, lambda g, y: g.Mul(y, 100.0))
    half = package.auto_convert_mixed_precision(case.model, case.feeds, None, 1e-4, 5e-3, True)
    assert half_weights(half) == {"harmless"}


def test_a_nan_that_the_test_ignores_is_no_obstacle(package, rng):
    def first_is_close(before, after):
        return np.allclose(before[0], after[0], atol=5e-3)

    case = two_outputs(rng, lambda g, y: g.Log(y))
    half = package.auto_convert_mixed_precision(case.model, case.feeds, first_is_close)
    assert "harmless" in half_weights(half)
