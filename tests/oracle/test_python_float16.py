"""ampc.convert_float_to_float16, which takes onnxconverter-common's arguments."""

import inspect
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from installation import DIGITS
from support import Case, Graph, assert_close, i64, normal

FP32, FP16 = TensorProto.FLOAT, TensorProto.FLOAT16


@pytest.fixture
def case(rng):
    g = Graph(opset=17)
    x = g.input(normal(rng, 4, 32), "x")
    for name in "a,b", "c*", "cd":
        x = g.MatMul(x, normal(rng, 32, 32) / 6, name=name)
    x = g.Max(x, g.Neg(x), name="max")
    return g.case(g.MatMul(x, normal(rng, 32, 8) / 6, name="last", outputs=["y"]))


def interface(model):
    return [v.type.tensor_type.elem_type for v in (*model.graph.input, *model.graph.output)]


def kept_in_fp32(model):
    onnx.checker.check_model(model, full_check=True)
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    chosen = (n for n in graph.node if n.op_type in ("MatMul", "Max"))
    return [n.name for n in chosen if types[n.output[0]] == FP32]


def test_the_signature_is_onnxconverter_commons(package):
    parameters = inspect.signature(package.convert_float_to_float16).parameters
    assert [(name, p.default) for name, p in parameters.items()] == [
        ("model", inspect.Parameter.empty),
        ("min_positive_val", 1e-7),
        ("max_finite_val", 1e4),
        ("keep_io_types", False),
        ("disable_shape_infer", False),
        ("op_block_list", None),
        ("node_block_list", None),
        ("check_fp16_ready", True),
    ]


@pytest.mark.parametrize(
    ("keep", "types"), [(False, [FP16, FP16]), (True, [FP32, FP32]), (["y"], [FP16, FP32])]
)
def test_keep_io_types(package, case, keep, types):
    before = case.model.SerializeToString()
    half = package.convert_float_to_float16(
        case.model, keep_io_types=keep, disable_shape_infer=True
    )
    assert interface(half) == types and case.model.SerializeToString() == before
    x = case.feeds["x"].astype(onnx.helper.tensor_dtype_to_np_dtype(types[0]))
    (y,) = Case(half, {"x": x}).onnxruntime()
    assert_close(y.astype(np.float32), case.onnxruntime()[0], 1e-2, 1e-2)


def test_a_model_needs_no_float_input_or_output(package, rng):
    g = Graph(opset=17)
    case = g.case(g.ArgMax(g.Gather(normal(rng, 64, 32), g.input(i64([3, 5]))), axis=1))
    assert_close(Case(package.convert_float_to_float16(case.model), case.feeds).run(), case.run())


@pytest.mark.parametrize(
    ("lists", "kept"),
    [
        ({}, ["max"]),
        ({"op_block_list": []}, []),
        ({"op_block_list": {"Absent", "Mat*", "matmul"}}, []),
        ({"op_block_list": ["Max", "MatMul"]}, ["a,b", "c*", "cd", "max", "last"]),
        ({"op_block_list": [], "node_block_list": ["a,b", "c*", "y"]}, ["a,b", "c*"]),
    ],
)
def test_block_lists_are_literal_and_may_name_what_is_absent(package, case, lists, kept):
    assert kept_in_fp32(package.convert_float_to_float16(case.model, **lists)) == kept


def test_an_absent_name_is_noted(package, case, caplog):
    package.convert_float_to_float16(case.model, node_block_list=["lost"], keep_io_types=["z"])
    assert caplog.messages == [
        "there is no node 'lost' to keep in fp32",
        "there is no input or output 'z' to keep in fp32",
    ]


def test_the_bounds_warn_and_change_nothing(package, case):
    with warnings.catch_warnings(action="error"):
        plain = package.convert_float_to_float16(case.model)
    for bounds in (1e-7, 1e4), (0.1, 0.2):
        with pytest.warns(UserWarning, match="unused") as caught:
            assert package.convert_float_to_float16(case.model, *bounds) == plain
        assert caught[0].filename == __file__


def test_a_converted_model_is_refused_unless_asked(package, case):
    half = package.convert_float_to_float16(case.model, keep_io_types=True)
    with pytest.raises(ValueError, match=r"already converted.*check_fp16_ready=False"):
        package.convert_float_to_float16(half)
    assert interface(package.convert_float_to_float16(half, check_fp16_ready=False)) == [FP16, FP16]


def test_a_path_converts_like_its_model(package):
    half = package.float16.convert_float_to_float16_model_path(DIGITS)
    assert half == package.float16.convert_float_to_float16(onnx.load(DIGITS))
    assert interface(half) == [FP16, FP16]
