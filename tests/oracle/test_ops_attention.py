"""Attention and FlexAttention."""

from itertools import compress

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import strict
from support import Case, Graph, assert_close, i64, node, normal
from training_runs import Problem

SEEDS = 6
PREVIEW = "ai.onnx.preview"
FP16, BF16 = TensorProto.FLOAT16, TensorProto.BFLOAT16
FP32, FP64 = TensorProto.FLOAT, TensorProto.DOUBLE


def ones(*shape):
    return np.ones(shape, np.float32)


def side_by_side(x):
    """[batch, heads, length, size] as [batch, length, heads * size]."""
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


def attention_operands(rng, queries, keys, heads=6, key_heads=2):
    return [
        normal(rng, 2, heads, queries, 24),
        normal(rng, 2, key_heads, keys, 24),
        normal(rng, 2, key_heads, keys, 17),
    ]


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize(("queries", "keys", "past"), [(1, 1, 70), (150, 150, 0), (131, 290, 9)])
def test_attention_with_a_cache(queries, keys, past, is_causal):
    rng = np.random.default_rng(0)
    operands = attention_operands(rng, queries, keys)
    cache = [None, normal(rng, 2, 2, past, 24), normal(rng, 2, 2, past, 17)]
    case = node("Attention", *operands, *cache, outputs=3, is_causal=is_causal)
    y, *_ = case.check("reference")

    attributes = {"is_causal": is_causal, "q_num_heads": 6, "kv_num_heads": 2}
    got = node("Attention", *map(side_by_side, operands), *cache, **attributes).run()
    assert_close(got, [side_by_side(y)])


@pytest.mark.parametrize("shape", [(133, 45), (2, 1, 1, 45), (6, 133, 45), (2, 6, 133, 30)])
@pytest.mark.parametrize("dtype", [np.float32, np.bool_, np.int32])
def test_attention_masks(shape, dtype):
    rng = np.random.default_rng(0)
    mask = normal(rng, *shape) > 0 if dtype == np.bool_ else normal(rng, *shape, dtype=dtype)
    mask[..., 0] = 1
    operands = attention_operands(rng, 133, 45)
    got = node("Attention", *operands, mask, scale=0.3).run()
    bias = mask.astype(np.float32) if dtype == np.int32 else mask
    assert_close(got, node("Attention", *operands, bias, scale=0.3).reference())


def random_attention(rng, dtype):
    """The operands and attributes of a node that combines some of all the features."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    key_heads, size, value_size = pick(1, 2), pick(1, 8, 19), pick(1, 5, 33)
    heads = key_heads * pick(1, 3)
    queries, keys = pick(1, 2, 7, 50, 149, 301), pick(1, 3, 40, 157, 530)
    cache, past = pick("none", "past", "padded"), pick(0, 1, 66)
    total = keys + past * (cache == "past")
    operands = [
        normal(rng, 2, heads, queries, size, dtype=dtype),
        normal(rng, 2, key_heads, keys, size, dtype=dtype),
        normal(rng, 2, key_heads, keys, value_size, dtype=dtype),
        *[None] * 4,
    ]
    if rng.random() < 0.6:
        stack = pick((), (queries,), (heads, queries), (2, 1, 1), (2, heads, queries))
        mask = normal(rng, *stack, pick(total, max(total - 2, min(total, 2))), dtype=dtype)
        is_seen = mask > pick(-1, 1)
        operands[3] = pick(is_seen, mask, np.where(is_seen, mask, -np.inf))
    if cache == "past":
        operands[4:6] = (
            normal(rng, 2, key_heads, past, n, dtype=dtype) for n in (size, value_size)
        )
    if cache == "padded":
        operands[6] = rng.integers(0, keys + 1, 2)
    attributes = {
        "is_causal": pick(0, 1),
        "left_window_size": pick(-1, -1, 0, 3, 70, 2**63 - 1),
        "right_window_size": pick(-1, -1, 0, 2, 90, 2**63 - 1),
        "softcap": pick(0.0, 1.5),
        "scale": pick(None, 0.25),
        "qk_matmul_output_mode": pick(0, 1, 2, 3),
    }
    if rng.random() < 0.4:
        operands[:3] = map(side_by_side, operands[:3])
        attributes |= {"q_num_heads": heads, "kv_num_heads": key_heads}
    return operands, attributes


def by_reference(operands, attributes):
    """All four outputs, in fp64. In two places onnx's evaluator strays from its own text."""
    operands = [x if x is None or x.dtype.kind in "bi" else x.astype(np.float64) for x in operands]
    mask, queries = operands[3], operands[0].shape[-2]
    if mask is not None:  # it makes the causal mask in this one's shape
        operands[3] = np.broadcast_to(mask, np.broadcast_shapes(mask.shape, (queries, 1)))
    outputs = node("Attention", *operands, outputs=4, **attributes).reference()
    if attributes["qk_matmul_output_mode"] == 0:  # it caps these scores too
        uncapped = {**attributes, "softcap": 0.0}
        outputs[3] = node("Attention", *operands, outputs=4, **uncapped).reference()[3]
    return outputs


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_a_sweep_of_combinations(dtype, seed):
    rng = np.random.default_rng([seed, np.dtype(dtype).itemsize])
    g, outputs, want = Graph(), [], []
    for _ in range(8):
        operands, attributes = random_attention(rng, dtype)
        has_past, shows_scores = operands[4] is not None, rng.random() < 0.5
        is_wanted = [True, has_past, has_past, shows_scores]
        names = [g.fresh("output") if wanted else "" for wanted in is_wanted]
        inputs = [None if x is None else g.input(x) for x in operands]
        g.Attention(*inputs, outputs=names, **attributes)
        outputs += compress(names, is_wanted)
        want += (x.astype(dtype) for x in compress(by_reference(operands, attributes), is_wanted))
    assert_close(g.case(*outputs).run("--threads", 1 + seed % 3), want)


@pytest.mark.parametrize("types", ["dfd", "fde", "edf", "fed"])
def test_keys_values_and_mask_may_differ_in_type(rng, types):
    q, k, v = attention_operands(rng, 5, 7)
    mask = normal(rng, 5, 7)
    operands = [q.astype(types[0]), k.astype(types[0]), v.astype(types[1]), mask.astype(types[2])]
    want = by_reference(operands, {"qk_matmul_output_mode": 1})[0]
    assert_close(node("Attention", *operands).run(), [want.astype(types[0])])


@pytest.mark.parametrize("queries", [1, 3, 200])
def test_many_keys_under_a_mask_that_hides_their_end_or_all(rng, queries):
    operands = attention_operands(rng, queries, 900)
    ends = rng.integers(300, 700, (2, 6, queries, 1)) * (rng.random((2, 6, queries, 1)) > 0.2)
    operands.append(np.where(np.arange(900) < ends, 8 * normal(rng, 900), -np.float32("inf")))
    want = by_reference(operands, {"qk_matmul_output_mode": 1})[0].astype(np.float32)
    one, three = (node("Attention", *operands).run("--threads", count) for count in (1, 3))
    assert_close(one, [want])
    np.testing.assert_array_equal(one, three)


def test_a_window_skips_the_keys_that_it_hides(rng):
    q, k, v = attention_operands(rng, 3, 40)
    operands, window = [q, k, v, None, None, None, i64([30, 30])], {"left_window_size": 4}
    want = node("Attention", *operands, **window).reference()
    k[:, :, :23] = v[:, :, :23] = np.nan
    assert_close(node("Attention", *operands, **window).run(), want)


def test_only_the_mask_makes_a_query_blind(rng):
    q, k, v = attention_operands(rng, 2, 5)
    q[:] = np.nan
    (y,) = node("Attention", q, k, v, np.array([[False] * 5, [True] * 5])).run()
    assert (y[:, :, 0] == 0).all() and np.isnan(y[:, :, 1]).all()


@pytest.mark.parametrize("softcap", [0.0, 1.5])
def test_hidden_keys_have_no_effect(softcap):
    q, k, v = attention_operands(np.random.default_rng(0), 5, 40)
    (want,) = node("Attention", q, k[:, :, :33], v[:, :, :33], softcap=softcap).reference()
    want[1] = 0  # its queries see no key
    lengths = i64([33, 0])
    mask = np.arange(40) < lengths.reshape(2, 1, 1, 1)
    assert_close(node("Attention", q, k, v, mask, softcap=softcap).run(), [want])
    k[:, :, 33:] = v[:, :, 33:] = np.nan
    got = node("Attention", q, k, v, None, None, None, lengths, softcap=softcap).run()
    assert_close(got, [want])


def test_a_mask_broadcasts_along_the_keys():
    operands = attention_operands(np.random.default_rng(0), 3, 9)
    (want,) = node("Attention", *operands).reference()
    want[:, :, 1] = 0
    assert_close(node("Attention", *operands, np.array([[True], [False], [True]])).run(), [want])


def test_empty_sequences():
    got = node("Attention", ones(1, 2, 3, 4), ones(1, 2, 0, 4), ones(1, 2, 0, 5)).run()
    assert_close(got, [0 * ones(1, 2, 3, 5)])
    got = node("Attention", ones(1, 2, 0, 4), ones(1, 2, 3, 4), ones(1, 2, 3, 5), outputs=3).run()
    assert_close(got, [ones(1, 2, 0, 5), ones(1, 2, 3, 4), ones(1, 2, 3, 5)])


HEADS = ones(1, 4, 3, 8)
QKV = [HEADS] * 3
BAD = [
    ("q_num_heads", [ones(1, 3, 8)] * 3, {}),
    ("into 3 heads", [ones(1, 3, 8)] * 3, {"q_num_heads": 3, "kv_num_heads": 1}),
    ("K must have shape [1, 4, 3, 8]", [HEADS, ones(1, 4, 3, 7), HEADS], {}),
    ("V must have shape [1, 4, 3, 8]", [HEADS, HEADS, ones(1, 4, 2, 8)], {}),
    ("among 3 key heads", [HEADS, *ones(2, 1, 3, 3, 8)], {}),
    ("attn_mask: shape [3, 4] does not", [*QKV, ones(3, 4)], {}),
    ("must be given together", [*QKV, None, HEADS], {}),
    ("past_value must have shape", [*QKV, None, HEADS, ones(1, 4, 2, 8)], {}),
    ("between 0 and 3, not 4", [*QKV, None, None, None, i64([4])], {}),
    ("cannot be given with past_key", [*QKV, None, HEADS, HEADS, i64([3])], {}),
    ("kv_num_heads is 2, but K has 4 heads", QKV, {"kv_num_heads": 2}),
    ("left_window_size must be at least 0", QKV, {"left_window_size": -2}),
    ("right_window_size must be at least 0", QKV, {"right_window_size": -2, "is_causal": 1}),
    ("or fp64, not int64", QKV, {"softmax_precision": TensorProto.INT64}),
]


@pytest.mark.parametrize(("words", "operands", "attributes"), BAD)
def test_bad_input(words, operands, attributes):
    node("Attention", *operands, **attributes).fails(words)


# ---- Converting


def softmax_precisions(model):
    """The result's type and softmax_precision of every Attention."""
    onnx.checker.check_model(model, full_check=True)
    return [
        (
            strict.element_types(graph)[n.output[0]],
            {a.name: a.i for a in n.attribute}.get("softmax_precision"),
        )
        for graph in strict.graphs(strict.typed(model).graph)
        for n in graph.node
        if n.op_type == "Attention"
    ]


def attention_layer(g, rng, x, **attributes):
    q, k, v = (g.MatMul(x, 0.2 * normal(rng, 32, 32)) for _ in range(3))
    y = g.Attention(q, k, v, q_num_heads=2, kv_num_heads=2, **attributes)
    return g.MatMul(y, 0.2 * normal(rng, 32, 32))


@pytest.mark.parametrize("opset", [23, 24, 25])
@pytest.mark.parametrize(
    ("stated", "converted"), [(None, FP32), (FP32, FP32), (FP16, FP32), (BF16, FP32), (FP64, FP64)]
)
def test_a_half_attention_keeps_its_softmax_wide(rng, opset, stated, converted):
    g = Graph(opset)
    x = g.input(normal(rng, 1, 8, 32))
    case = g.case(attention_layer(g, rng, x, is_causal=1, softmax_precision=stated))
    mixed = case.converted()
    assert softmax_precisions(mixed.model) == [(FP16, converted)]
    assert softmax_precisions(case.converted("--dtype", "bf16").model) == [(BF16, converted)]
    assert softmax_precisions(case.converted("--deny", "Attention").model) == [(FP32, stated)]
    for got in (mixed.run("--strict"), mixed.onnxruntime()):
        assert_close(got, case.run(), 1e-2, 1e-2)


def test_in_subgraphs_functions_and_replayed_plans(rng, tmp_path):
    g = Graph(23)
    x = g.input(normal(rng, 1, 8, 32))
    branches = {"then_branch": g.child(), "else_branch": g.child()}
    bodies = {name: b.body(attention_layer(b, rng, x)) for name, b in branches.items()}
    h = g.If(g.input(np.array(True)), **bodies)
    case = g.case(g.Layer(h, domain="local"), infer=False)
    function = onnx.parser.parse_function("""<domain: "local", opset_import: ["" : 23]>
        Layer (x) => (y) { y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x) }""")
    case.model.functions.append(function)
    case.model.graph.output[0].type.CopyFrom(case.model.graph.input[0].type)
    plan = tmp_path / "plan.json"
    mixed = case.converted("--allow", "Attention", "--save-plan", plan)
    assert softmax_precisions(mixed.model) == [(FP16, FP32)] * 3
    assert case.converted("--plan", plan).model == mixed.model


def test_half_values_leave_an_fp64_softmax_alone(rng):
    g = Graph()
    q, k, v = attention_operands(rng, 3, 5)
    case = g.case(g.Attention(g.input(q.astype("d")), g.input(k.astype("d")), g.input(v)))
    mixed = case.converted("--allow", "Attention")
    assert [n.op_type for n in mixed.model.graph.node] == ["Cast", "Attention"]
    assert softmax_precisions(mixed.model) == [(FP64, None)]


# ---- FlexAttention


def flex_case(g, operands, **attributes):
    y = g.FlexAttention(*operands, domain=PREVIEW, **attributes)
    return g.case(y)


def modifier(g, change, dtype=np.float32):
    """A subgraph from the scores to what `change` makes of them."""
    child = g.child()
    kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)
    body = child.body(change(child, child.input(None, kind=kind)))
    body.output[0].type.CopyFrom(kind)
    return body


@pytest.mark.parametrize("names", ["", "score_mod", "prob_mod", "score_mod prob_mod"])
@pytest.mark.parametrize(
    ("dtype", "stated", "softmax_type", "tolerance"),
    [
        ("f", None, "f", None),
        ("d", None, "d", 1e-7),  # the reference rounds the scale to fp32
        ("f", FP64, "d", None),
        ("e", None, "f", 5e-3),
        ("f", FP16, "e", 5e-3),
    ],
)
def test_flex_attention(rng, names, dtype, stated, softmax_type, tolerance):
    g = Graph()
    operands = [g.input(x.astype(dtype)) for x in attention_operands(rng, 149, 57)]
    bias = normal(rng, 6, 149, 57, dtype=softmax_type)
    hidden = np.array(-np.inf, softmax_type)
    changes = {
        "score_mod": lambda m, x: m.Where(np.tri(149, 57, dtype=bool), m.Add(x, bias), hidden),
        "prob_mod": lambda m, x: m.Mul(x, x),
    }
    modifiers = {name: modifier(g, changes[name], softmax_type) for name in names.split()}
    case = flex_case(g, operands, softmax_precision=stated, **modifiers)
    case.check("reference", flags=["--threads", 3], rtol=tolerance, atol=tolerance)


def test_a_modifier_reads_outer_values_and_stays_in_fp32(rng):
    g = Graph()
    q, k, v = (
        g.MatMul(g.input(normal(rng, 2, 3, 9, 32)), 0.2 * normal(rng, 32, 8)) for _ in range(3)
    )
    bias = normal(rng, 9, 9)
    outer = g.Neg(g.input(bias))
    modifiers = {"prob_mod": modifier(g, lambda _, x: x)}
    modifiers["score_mod"] = modifier(g, lambda m, x: m.Sub(x, outer))
    y = g.FlexAttention(q, k, v, domain=PREVIEW, **modifiers)
    case = g.case(g.MatMul(y, 0.3 * normal(rng, 8, 8)))
    plain = Case(onnx.ModelProto(), case.feeds)
    plain.model.CopyFrom(case.model)
    plain.model.graph.node[-2].CopyFrom(helper.make_node("Attention", [q, k, v, "bias"], [y]))
    plain.model.graph.initializer.append(onnx.numpy_helper.from_array(bias, "bias"))
    want = plain.reference()
    assert_close(case.run(), want)
    for flags in ([], ["--allow", "node:*"], ["--dtype", "bf16"]):
        mixed = case.converted(*flags)
        onnx.checker.check_model(mixed.model, full_check=True)
        assert strict.element_types(strict.typed(mixed.model).graph)[y] in (FP16, BF16)
        for options in ([], ["--strict"], ["--arithmetic", "half"]):
            assert_close(mixed.run(*options), want, 5e-2, 5e-2)


@pytest.mark.parametrize("is_trained_inside", [False, True])
def test_flex_attention_cannot_be_trained_through(rng, tmp_path, is_trained_inside):
    g = Graph()
    x, weight = g.input(normal(rng, 4, 2, 8, 8), "x"), g.const(normal(rng, 8, 8))
    q = x if is_trained_inside else g.MatMul(x, weight)
    score_mod = modifier(g, lambda m, s: m.Add(s, weight) if is_trained_inside else m.Neg(s))
    case = g.case(g.MatMul(g.FlexAttention(q, x, x, domain=PREVIEW, score_mod=score_mod), weight))
    data = {**case.feeds, "target": case.feeds["x"]}
    message = Problem(tmp_path, case.model, data, "mse").fails("there is no gradient rule")
    assert "FlexAttention" in message


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (3, 0)])
def test_a_modifier_of_no_scores(queries, keys):
    g = Graph()
    operands = map(g.input, [ones(1, 2, queries, 4), ones(1, 2, keys, 4), ones(1, 2, keys, 5)])
    case = flex_case(g, operands, score_mod=modifier(g, lambda m, x: m.Tanh(x)))
    assert_close(case.run(), [0 * ones(1, 2, queries, 5)])


@pytest.mark.parametrize(
    ("words", "operands", "change", "dtype"),
    [
        ("Q must have 4 dimensions", [ones(1, 3, 8)] * 3, "Neg", "f"),
        ("V must have shape [1, 4, 3, 8]", [HEADS, HEADS, ones(1, 4, 2, 8)], "Neg", "f"),
        ("of the softmax's type, which is fp32", QKV, "Neg", "e"),
        ("keep the shape [1, 4, 3, 3], not make it [1, 1, 1, 1]", QKV, "ReduceSum", "f"),
    ],
)
def test_bad_flex_attention(words, operands, change, dtype):
    g = Graph()
    score_mod = modifier(g, lambda m, x: m.op(change, x), dtype)
    y = g.FlexAttention(*map(g.input, operands), domain=PREVIEW, score_mod=score_mod)
    g.case(y, infer=False).fails(words)


def test_a_modifier_takes_one_input():
    g = Graph()
    child = g.child()
    score_mod = child.body(child.Add(child.input(HEADS), child.input(HEADS)))
    y = g.FlexAttention(*map(g.input, QKV), domain=PREVIEW, score_mod=score_mod)
    g.case(y, infer=False).fails("score_mod must have one input and one output, not 2 and 1")
