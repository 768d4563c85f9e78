"""Raised models are valid and tidy, and give what onnxruntime gives for the original."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import strict
from support import (
    NEWEST_OPSET,
    OPSET,
    Const,
    Graph,
    ampc_fails,
    assert_close,
    f32,
    i64,
    node,
    normal,
)

RNG = np.random.default_rng(0)
X = normal(RNG, 2, 4, 5, 6)
EMPTY = Const(f32([]))
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def opset_of(model):
    return next(opset.version for opset in model.opset_import if not opset.domain)


def operators(model):
    nodes = (n for graph in strict.graphs(model.graph) for n in graph.node)
    return [n.op_type for n in nodes if n.op_type != "Constant"]


def declared(case, results):
    """The case with its outputs declared like these results, as ONNX's checker demands."""
    for output, result in zip(case.model.graph.output, results, strict=True):
        element = helper.np_dtype_to_tensor_dtype(result.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(element, [None] * result.ndim))
    return case


def raised(case, opset):
    result = case.converted("--policy", "f32", "--opset", opset)
    model = result.model
    assert opset_of(model) == opset
    assert model.ir_version >= helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    assert model.graph.output == case.model.graph.output
    onnx.checker.check_model(model, full_check=True)
    graphs = list(strict.graphs(model.graph))
    used = {name for graph in graphs for n in graph.node for name in n.input}
    constants = {n.output[0] for graph in graphs for n in graph.node if n.op_type == "Constant"}
    assert constants | {weight.name for weight in model.graph.initializer} <= used
    return result


def check(case, *opsets, want=None):
    """Judge `ampc run`, and the model raised to these opsets and the newest; return the last."""
    want = case.onnxruntime() if want is None else want
    assert_close(declared(case, want).run(), want)
    for opset in dict.fromkeys([*opsets, OPSET, NEWEST_OPSET]):
        result = raised(case, opset)
        assert_close(result.onnxruntime() if opset <= OPSET else result.run(), want)
    return result.model


def refused(case, opset, words, tmp_path, status=1):
    path, _ = case.save(tmp_path)
    flags = ["--policy", "f32", "--opset", opset]
    ampc_fails(words, "convert", path, "-o", tmp_path / "raised.onnx", *flags, status=status)
    assert not (tmp_path / "raised.onnx").exists()


# Each stays one node. The number is the opset that changed it.
ONE_NODE = {
    "slice": (10, node("Slice", X, starts=[1, -3], ends=[99, -1], axes=[3, 1], opset=9)),
    "slice_without_axes": (10, node("Slice", X, starts=[1], ends=[2], opset=7)),
    "top_k": (10, node("TopK", X, k=2, axis=1, outputs=2, opset=9)),
    "pad": (11, node("Pad", X, pads=[0, 1, 2, 0, 0, 0, 1, 3], value=1.5, opset=10)),
    "pad_edge": (11, node("Pad", X, pads=[0, 0, 2, 0, 0, 0, 1, 3], mode="edge", opset=7)),
    "clip": (11, node("Clip", X, min=-0.5, max=0.25, opset=10)),
    "clip_above": (11, node("Clip", X, max=0.25, opset=7)),
    "clip_half": (11, node("Clip", X.astype(np.float16), min=0.1, opset=10)),
    "dropout": (12, node("Dropout", X, ratio=0.3, opset=7)),
    "scatter": (11, node("Scatter", X[0, 0], i64([[5, 0]]), f32([[7, 8]]), axis=1, opset=9)),
    "squeeze": (13, node("Squeeze", X[:1, :1], axes=[-3], opset=11)),
    "squeeze_all": (13, node("Squeeze", X[:1, :1], opset=7)),
    "unsqueeze": (13, node("Unsqueeze", X, axes=[4, 0], opset=9)),
    "split": (13, node("Split", X, split=[1, 3], axis=1, outputs=2, opset=11)),
    "split_evenly": (18, node("Split", X, axis=3, outputs=3, opset=7)),
    "split_by_input": (18, node("Split", X, i64([1, 3]), axis=1, outputs=2, opset=13)),
    "dft": (20, node("DFT", X[..., :2], opset=17)),
    "dft_on_axis": (20, node("DFT", X[..., :1], i64(8), axis=2, onesided=1, opset=19)),
    "default_axes": (13, node("MeanVarianceNormalization", X, opset=9)),
    "reduce_all": (18, node("ReduceMean", X, keepdims=0, opset=7)),
    "upsample_7": (9, node("Upsample", X, scales=[1.0, 1.0, 2.5, 1.7], opset=7)),
    "upsample_9": (10, node("Upsample", X, f32([1, 1, 3, 1.5]), opset=9)),
    "upsample_linear": (11, node("Upsample", X, f32([1, 1, 2, 1.5]), mode="linear", opset=9)),
    "resize_up": (11, node("Resize", X, Const(f32([1, 1, 1.7, 3])), opset=10)),
    "resize_down": (11, node("Resize", X, Const(f32([1, 1, 0.7, 0.4])), opset=10)),
    "resize_linear": (11, node("Resize", X, f32([1, 1, 0.7, 2.4]), mode="linear", opset=10)),
    "resize_to_sizes": (13, node("Resize", X, EMPTY, EMPTY, i64([2, 4, 7, 3]), opset=11)),
    "resize_fed_empty": (13, node("Resize", X, f32([]), f32([]), i64([2, 4, 7, 3]), opset=11)),
}
for name in REDUCTIONS:
    ONE_NODE[name] = (18, node(f"Reduce{name}", np.abs(X), axes=[-1, 1], opset=11))
for name in ["Softmax", "LogSoftmax", "Hardmax"]:
    ONE_NODE[name] = (13, node(name, X, axis=3, opset=9))
for mode in ["bilinear", "nearest", "bicubic"]:
    ONE_NODE[mode] = (20, node("GridSample", X, X[..., :2] / 2, mode=mode, opset=16))
for mode in ["floor", "round_prefer_floor"]:
    how = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": mode}
    ONE_NODE[mode] = (13, node("Resize", X, EMPTY, f32([1, 1, 2.5, 0.5]), opset=11, **how))


@pytest.mark.parametrize("name", ONE_NODE)
def test_operators_that_stay_one_node(name):
    changed_in, case = ONE_NODE[name]
    model = check(case, changed_in)
    assert len(operators(model)) == 1
    assert model.graph.node[-1].name == case.model.graph.node[0].name


def test_roi_align():
    boxes = f32([[0.5, 1, 4, 3.5], [1, 1, 1.2, 1.1]])
    case = node("RoiAlign", X, boxes, i64([1, 0]), output_height=2, output_width=3, opset=10)
    want = case.check()
    # onnxruntime has no kernel for version 22.
    assert_close(raised(declared(case, want), 21).onnxruntime(), want)


def test_clip_and_pad_of_doubles():
    x = np.array([1e300, -1e300, 0.5])
    check(node("Clip", x, min=0.25, opset=9), 12, want=[np.clip(x, 0.25, np.finfo("f").max)])
    check(node("Pad", x, pads=[1, 0], value=2.0, opset=9), 11, want=[np.append(2, x)])


@pytest.mark.parametrize("scales", [f32([1, 1, 0.7, 2.4]), Const(f32([1, 1, 1.7, 0.4]))])
def test_resize_10_that_may_both_shrink_and_grow(scales):
    check(node("Resize", X, scales, opset=10), 11, 13)


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -2}])
def test_softmax_over_several_axes(name, axis):
    check(node(name, X, opset=11, **axis), 13)


HEAD_RULES = {
    "relu": lambda g, x: g.Relu(x),
    "unsqueeze": lambda g, x: g.Unsqueeze(g.Gather(x, 0), [0]),
    "squeeze": lambda g, x: g.Squeeze(g.Unsqueeze(x, [0, 1]), [1, 2]),
    "reduce": lambda g, x: g.ReduceSum(g.Unsqueeze(x, [4]), [4], keepdims=0),
    "no_reduce": lambda g, x: g.ReduceSum(x, keepdims=0, noop_with_empty_axes=1),
    "einsum": lambda g, x: g.Einsum(x, equation="bhsd -> bh sd"),
    "head_of_shape": lambda g, x: g.Reshape(x, g.Concat(g.Shape(x, end=-2), [3, 8], axis=0)),
    "packed_by_reduce": lambda g, x: g.ReduceSum(x, [1], keepdims=0),
    "packed_by_shape": lambda g, x: g.Reshape(x, g.Shape(x, start=1)),
}


@pytest.mark.parametrize("rule", HEAD_RULES)
def test_attention_counts_its_heads_only_where_they_are_packed(rng, rule):
    g = Graph(23)
    x = HEAD_RULES[rule](g, g.input(normal(rng, 1, 2, 3, 8)))
    case = g.case(g.Relu(g.Attention(x, x, x, q_num_heads=2, kv_num_heads=2)))
    raised = case.converted("--opset", 25)
    onnx.checker.check_model(raised.model, full_check=True)
    assert_close(raised.reference(), case.reference())


def test_softmax_of_an_empty_tensor():
    check(node("Softmax", X[:, :, :0], opset=11), 14, want=[X[:, :, :0]])


def test_softmax_in_attention_stays_one_node(rng):
    g = Graph(11)
    ids = g.input(rng.integers(0, 9, (2, 5)), dims=["batch", "length"])
    x = g.MatMul(g.Gather(normal(rng, 9, 8), ids), normal(rng, 8, 8))
    sizes = [g.Unsqueeze(g.Gather(g.Shape(x), axis), axes=[0]) for axis in (0, 1)]
    heads = g.Reshape(x, g.Concat(*sizes, [2], [4], axis=0))
    scores = g.MatMul(g.Transpose(heads, perm=[0, 2, 1, 3]), g.Transpose(heads, perm=[0, 2, 3, 1]))
    mask = g.Cast(g.Unsqueeze(ids, axes=[1, 2]), to=TensorProto.FLOAT)
    case = g.case(g.Neg(g.Softmax(g.Add(g.Div(scores, 2.0), mask), axis=3)))
    assert operators(check(case)) == operators(case.model)


RANK_RULES = {
    "matmul_vector": lambda g, x: g.MatMul(x, X[0, 0, 0]),
    "broadcast": lambda g, x: g.Add(g.ReduceSum(x, axes=[0, 1], keepdims=0), X[0]),
    "gather": lambda g, x: g.Gather(x, i64([[0, 1]])),
    "squeeze": lambda g, x: g.Squeeze(g.ReduceMax(x, axes=[1]), axes=[1]),
    "arg_max": lambda g, x: g.Cast(g.ArgMax(x, keepdims=0), to=TensorProto.FLOAT),
    "expand": lambda g, x: g.Expand(x, g.Mul([1], [2, 1, 1, 1, 1])),
    "reshape": lambda g, x: g.Reshape(x, g.Concat(g.Gather(g.Shape(x), [0, 1]), [-1], axis=0)),
    "fill": lambda g, x: g.ConstantOfShape(g.Shape(x)),
    "conv": lambda g, x: g.Conv(x, X[:, :, :2, :2]),
    "flatten": lambda g, x: g.Flatten(x, axis=2),
    "split": lambda g, x: g.Split(x, outputs=2)[1],
}


@pytest.mark.parametrize("rule", RANK_RULES)
def test_ranks_are_proved_exactly(rule):
    g = Graph(11)
    y = RANK_RULES[rule](g, g.input(X))
    rank = g.case(y).onnxruntime()[0].ndim
    last, wider = g.Softmax(y, axis=rank - 1), g.Softmax(y, axis=rank - 2)
    case = g.case(g.Sub(last, wider))
    assert len(operators(check(case))) == len(operators(case.model)) + 3


def test_dropout_mask_keeps_its_type():
    check(node("Dropout", X, outputs=2, opset=7), 12, want=[X, np.ones_like(X)])
    g = Graph(7)
    y, mask = g.Dropout(g.input(X), outputs=2)
    case = g.case(y)
    case.model.graph.value_info.append(
        helper.make_tensor_value_info(mask, TensorProto.FLOAT, X.shape)
    )
    assert operators(check(case, 10)) == ["Dropout"]


def test_types_that_are_no_longer_taken():
    integers = np.array([-9, 0, 1, 9], np.int32)
    check(node("Erf", integers, opset=9), 13, want=[np.array([-1, 0, 0, 1], np.int32)])
    quantize = node("QuantizeLinear", integers, f32(2), np.uint8(10), opset=10)
    check(quantize, 19, want=[np.array([6, 10, 10, 14], np.uint8)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
def test_logarithms_of_integer_sums(dtype):
    x = np.array([[2**30 + 1, 3], [2**31 - 1, 2**31 - 1]], dtype)
    for name, want in [("ReduceLogSum", [20, 22]), ("ReduceLogSumExp", [2**30 + 1, 2**31 - 1])]:
        case = declared(node(name, x, Const(i64([1])), keepdims=0, opset=18), [x[0]])
        assert_close(case.run(), [np.array(want, dtype)])
        assert_close(raised(case, 28).reference(), [np.array(want, dtype)])
        assert operators(raised(case, 27).model) == [name]


# Each has gained attributes. Only HammingWindow's defaults differ from what it did before.
NEW_ATTRIBUTES = {
    "hamming": node("HammingWindow", i64(16), opset=17),
    "hamming_symmetric": node("HammingWindow", i64(9), periodic=0, opset=26),
    "mvn": node("MeanVarianceNormalization", X, opset=18),
    "mvn_on_axes": node("MeanVarianceNormalization", X, axes=[1, 3], opset=13),
    "space_to_depth": node("SpaceToDepth", X[:, :, :4], blocksize=2, opset=13),
    "range": node("Range", f32(0.5), f32(9), f32(1.25), opset=11),
}


@pytest.mark.parametrize("name", NEW_ATTRIBUTES)
def test_new_attributes_keep_the_old_meaning(name):
    case = NEW_ATTRIBUTES[name]
    assert len(operators(check(case))) == 1
    assert_close(raised(case, NEWEST_OPSET).reference(), case.onnxruntime())


@pytest.mark.parametrize(("spatial", "shape"), [(1, [4]), (0, [4, 5, 6])])
def test_batch_normalization_spatial(rng, spatial, shape):
    statistics = [Const(np.abs(normal(rng, *shape)) + f32(0.1)) for _ in range(4)]
    check(node("BatchNormalization", X, *statistics, spatial=spatial, opset=7), 9)


def test_batch_normalization_in_training(rng, tmp_path):
    g = Graph(9)
    statistics = [np.abs(normal(rng, 4)) for _ in range(4)]
    outputs = g.BatchNormalization(g.input(X), *statistics, outputs=5, momentum=0.8)
    check(g.case(*outputs[:3]), 14)
    refused(g.case(*outputs), 14, "saved mean and variance cannot be expressed", tmp_path)


@pytest.mark.parametrize("opset", [18, 20])
def test_group_normalization_with_a_scale_per_group(rng, opset):
    scale, bias = normal(rng, 2), normal(rng, 2)
    groups = X.reshape(2, 2, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.5)
    want = (y * scale[:, None] + bias[:, None]).reshape(X.shape)
    case = node("GroupNormalization", X, scale, bias, num_groups=2, epsilon=0.5, opset=opset)
    check(case, opset + 1, want=[want])


def scan_8(lengths):
    g = Graph(8)
    body = g.child()
    state, a, b = (body.input(X[0, 0]) for _ in range(3))
    total = body.Add(body.Clip(body.Mul(state, a), max=0.5), body.Mul(b, g.input(X[1, 1])))
    graph = body.body(total, body.Softmax(total, axis=0))
    for output in graph.output:
        output.type.CopyFrom(graph.input[0].type)
    operands = [g.input(x) for x in (X[:, 0], X, -X)]
    attributes = {"body": graph, "num_scan_inputs": 2, "directions": [0, 1]}
    return g.case(*g.Scan(lengths, *operands, outputs=2, **attributes))


def test_scan_with_a_batch_axis(tmp_path):
    check(scan_8(None), 9, 11)
    refused(scan_8([4, 2]), 9, "sequence_lens cannot be expressed in opset 9", tmp_path)


def old_model():
    """IR version 3, with changed operators at the top and in both branches of an If."""
    g = Graph(7)
    x = g.Upsample(g.Mul(g.input(X), X[0]), scales=[1.0, 1.0, 2.0, 1.0])
    x = g.Pad(g.Slice(x, starts=[1], ends=[3], axes=[1]), pads=[0, 0, 0, 1] * 2, value=2.0)
    then, otherwise = g.child(), g.child()
    branches = {
        "then_branch": then.body(then.ReduceSum(then.Softmax(x), axes=[2])),
        "else_branch": otherwise.body(otherwise.ReduceMax(otherwise.Clip(x, max=1.0), axes=[2])),
    }
    case = g.case(*g.Split(g.If(g.input(np.True_), **branches), outputs=2))
    graph = case.model.graph
    for weight in graph.initializer:
        graph.input.append(
            helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        )
    case.model.ir_version = 3
    return case


def test_every_target_is_valid():
    check(old_model(), *range(7, NEWEST_OPSET))


def test_initializers_stop_being_inputs_with_ir_version_3():
    case = old_model()
    assert raised(case, 8).model.graph.input == case.model.graph.input
    assert [value.name for value in raised(case, 9).model.graph.input] == list(case.feeds)
    case.model.ir_version = 4
    assert raised(case, 13).model.graph.input == case.model.graph.input


def test_an_equal_target_changes_nothing():
    case = old_model()
    assert raised(case, 7).model.graph == case.model.graph


def test_documentation_is_kept():
    case = declared(node("Upsample", X, f32([1, 1, 2, 2]), opset=9), [X])
    case.model.doc_string = "of the model"
    case.model.graph.node[0].doc_string = "of the node"
    model = raised(case, NEWEST_OPSET).model
    assert (model.doc_string, model.graph.node[-1].doc_string) == ("of the model", "of the node")


def test_local_functions_called_or_not():
    g = Graph(11)
    case = g.case(g.op("Called", g.input(X), domain="local"), infer=False)
    body = [helper.make_node("ReduceSum", ["x"], ["y"], axes=[1])]
    for name in ["Called", "Unused"]:
        opsets = [helper.make_opsetid("", 11)]
        case.model.functions.append(helper.make_function("local", name, "x", "y", body, opsets))
    case.model.ir_version = 8
    check(case, 13)


def test_a_type_behind_an_unknown_operator(tmp_path):
    g = Graph(10)
    unknown = g.op("Trilu", g.input(X), domain="com.microsoft")
    case = g.case(g.Cast(g.Clip(unknown, max=0.5), to=TensorProto.FLOAT))
    want = case.onnxruntime()
    assert_close(raised(declared(case, want), 15).onnxruntime(), want)
    refused(case, 14, f"the type of '{unknown}' is unknown", tmp_path)


TF_LINEAR = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "mode": "linear"}
REFUSALS = {
    "cannot be lowered to 12": (node("Relu", X, opset=13), 12),
    "opset 6 is too old for Add": (node("Add", X, X, opset=6), 13),
    "may mean something else": (node("MeanVarianceNormalization", X, opset=7), 13),
    "withdrawn in opset 10": (node("Upsample", X, f32([1, 1, 2, 2]), opset=11), 13),
    "tf_half_pixel_for_nn cannot": (
        node("Resize", X, EMPTY, f32([1] * 4), opset=11, **TF_LINEAR),
        13,
    ),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusals(words, tmp_path):
    case, opset = REFUSALS[words]
    refused(case, opset, words, tmp_path)


def test_operators_that_are_the_same_before_opset_7():
    check(node("Relu", X, opset=6), 7, want=[np.maximum(X, 0)])
    check(node("Not", X > 0, opset=1), 7, want=[X <= 0])


def test_an_unknown_target(tmp_path):
    refused(node("Relu", X, opset=13), NEWEST_OPSET + 1, f"to {NEWEST_OPSET}", tmp_path, status=2)


def test_an_operator_newer_than_both_opsets_stays_unknown():
    g = Graph(7)
    case = g.case(g.Mish(g.input(np.ones(2, np.float32))), infer=False)
    assert case.converted("--dtype", "bf16").model.graph.node == case.model.graph.node
