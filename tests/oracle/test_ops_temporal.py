"""RNN, GRU, LSTM, RotaryEmbedding, LinearAttention and CausalConvWithState."""

import numpy as np
import onnx
import pytest

import strict
from support import Graph, assert_close, i64, node, normal
from training_runs import Problem

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent_operands(rng, op_type, steps, batch, directions, inputs=11, size=19):
    width = GATES[op_type] * size
    operands = [
        normal(rng, steps, batch, inputs),
        0.3 * normal(rng, directions, width, inputs),
        0.1 * normal(rng, directions, width, size),
        0.3 * normal(rng, directions, 2 * width),
        rng.integers(0, steps + 1, batch).astype(np.int32),
        normal(rng, directions, batch, size),
    ]
    if op_type == "LSTM":
        operands += [normal(rng, directions, batch, size), 0.3 * normal(rng, directions, 3 * size)]
    return operands


def recurrent(op_type, operands, **attributes):
    attributes.setdefault("outputs", 3 if op_type == "LSTM" else 2)
    return node(op_type, *operands, hidden_size=operands[2].shape[2], **attributes)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("steps", "batch"), [(3, 2), (21, 37)])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("RNN", {}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
    ],
)
def test_recurrent_layers(op_type, attributes, steps, batch, direction):
    rng = np.random.default_rng(steps)
    operands = recurrent_operands(rng, op_type, steps, batch, 1 + (direction == "bidirectional"))
    attributes = {**attributes, "direction": direction}
    y, *states = recurrent(op_type, operands, **attributes).check()

    # onnxruntime lacks the batch-first layout.
    operands = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(operands)]
    got = recurrent(op_type, operands, layout=1, **attributes).run()
    assert_close(got, [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_constant_weights_are_packed(rng, dtype, threads):
    """A size of 96 fills its panels, and the threads share the steps of the larger ones."""
    g, outputs = Graph(), []
    for op_type, attributes in [
        *((name, {}) for name in GATES),
        ("GRU", {"linear_before_reset": 1}),
    ]:
        for batch, directions, size in [(1, 2, 96), (3, 1, 192), (2, 2, 37), (23, 1, 32)]:
            x, w, r, *rest = recurrent_operands(rng, op_type, 7, batch, directions, size=size)
            outputs += g.op(
                op_type,
                g.input(x),
                *(g.Cast(weights.astype(dtype), to=onnx.TensorProto.FLOAT) for weights in (w, r)),
                *rest,
                hidden_size=size,
                direction=["reverse", "bidirectional"][directions - 1],
                outputs=2,
                **attributes,
            )
    case = g.case(*outputs)
    case.check(flags=["--threads", threads])
    kernels = [n["kernel"] for n in case.profile()]
    assert len(kernels) == 16 and all(name.startswith("ampc") for name in kernels)
    assert all(("fp16 weights" in name) == (dtype == np.float16) for name in kernels)


@pytest.mark.parametrize("op_type", GATES)
def test_omitted_operands_and_a_long_sequence(op_type):
    operands = recurrent_operands(np.random.default_rng(0), op_type, 200, 1, 1, size=67)[:3]
    y, last = recurrent(op_type, operands, outputs=2).check()
    assert_close(recurrent(op_type, operands, outputs=1).run(), [y])
    assert_close(recurrent(op_type, operands, outputs=["", "last"]).run(), [last])


@pytest.mark.parametrize(
    ("names", "alphas", "betas"),
    [
        (
            ["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "Elu", "Relu"],
            [0.3, 0.2, 0.7],
            [0.4],
        ),
        (
            ["Sigmoid", "ScaledTanh", "Affine", "Sigmoid", "ThresholdedRelu", "Softplus"],
            [0.9, 0.5, 0.1],
            [1.2, 0.1],
        ),
    ],
)
def test_activations_take_their_parameters_in_order(names, alphas, betas):
    operands = recurrent_operands(np.random.default_rng(0), "LSTM", 4, 3, 2)
    parameters = {"activations": names, "activation_alpha": alphas, "activation_beta": betas}
    recurrent("LSTM", operands, direction="bidirectional", **parameters).check()


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 26])
def test_rotary_embedding(turned, interleaved):
    rng = np.random.default_rng(0)
    x, pairs = normal(rng, 3, 5, 67, 70), (turned or 70) // 2
    g, outputs = Graph(), []
    options = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": 5}
    for name in (g.input(x), g.input(x.swapaxes(1, 2).reshape(3, 67, -1))):
        for samples in (1, 3):
            positions = g.input(rng.integers(0, 90, (samples, 67)))
            outputs += [
                g.RotaryEmbedding(name, *normal(rng, 2, 90, pairs), positions, **options),
                g.RotaryEmbedding(name, *normal(rng, 2, samples, 67, pairs), **options),
            ]
    g.case(*outputs).check("reference")


def linear_operands(rng, rule, heads, tokens, key_size, value_size):
    """Keys have a length of 1, as the delta rule needs to be stable."""
    query_heads, key_heads, value_heads = heads
    key = normal(rng, 2, tokens, key_heads, key_size)
    key /= np.linalg.norm(key, axis=-1, keepdims=True)
    decay = -np.abs(0.2 * normal(rng, 2, tokens, value_heads * rng.choice([1, key_size])))
    beta = rng.random((2, tokens, rng.choice([1, value_heads])), np.float32)
    operands = [
        normal(rng, 2, tokens, query_heads * key_size),
        key.reshape(2, tokens, key_heads * key_size),
        normal(rng, 2, tokens, value_heads * value_size),
        normal(rng, 2, value_heads, key_size, value_size),
        decay if "gated" in rule else None,
        beta if "delta" in rule else None,
    ]
    attributes = {"update_rule": rule, "q_num_heads": query_heads, "kv_num_heads": key_heads}
    if value_heads != key_heads:
        attributes["v_num_heads"] = value_heads
    return operands, attributes


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize("threads", [1, 3])
def test_linear_attention(rng, rule, threads):
    g, outputs = Graph(29), []
    for heads in [(1, 1, 1), (3, 3, 3), (6, 2, 2), (2, 2, 6)]:
        for sizes in [(0, 3, 2), (1, 17, 32), (41, 19, 70), (9, 1, 5)]:
            operands, attributes = linear_operands(rng, rule, heads, *sizes)
            operands[3] = operands[3] if rng.random() < 0.5 else None
            names = [None if x is None else g.input(x) for x in operands]
            options = {"outputs": int(rng.choice([2, 3])), "scale": rng.choice([0, 0.3])}
            outputs += g.LinearAttention(*names, **options, **attributes)
    g.case(*outputs).check("reference", flags=["--threads", threads])


@pytest.mark.parametrize("state_type", [np.float16, np.float32])
def test_linear_attention_rounds_its_state_only_at_the_end(rng, state_type):
    operands, attributes = linear_operands(rng, "gated_delta", (2, 2, 2), 300, 8, 8)
    operands = [x.astype(state_type if i == 3 else np.float16) for i, x in enumerate(operands)]
    case = node("LinearAttention", *operands, outputs=3, opset=29, **attributes)
    case.check("reference", flags=["--strict"])


@pytest.mark.parametrize("activation", ["none", "silu"])
@pytest.mark.parametrize("threads", [1, 3])
def test_causal_conv(rng, activation, threads):
    g, outputs = Graph(29), []
    for length in [0, 1, 5, 333]:
        for taps, dilation in [(1, 9), (4, 1), (3, 7)]:
            x, weight, bias = normal(rng, 2, 19, length), normal(rng, 19, 1, taps), normal(rng, 19)
            past = g.input(normal(rng, 2, 19, (taps - 1) * dilation))
            optional = [operand if rng.random() < 0.6 else None for operand in (bias, past)]
            options = {"outputs": 2, "activation": activation, "dilation": dilation}
            outputs += g.CausalConvWithState(g.input(x), weight, *optional, **options)
    g.case(*outputs).check("reference", flags=["--threads", threads])


def gated_delta_layer(rng, has_past):
    """A projection, a convolution in time, linear attention and another projection."""
    g = Graph(27)
    x = g.input(normal(rng, 2, 9, 32), "x", ["batch", 9, 32])
    pasts = [normal(rng, 2, 32, 3), normal(rng, 2, 2, 16, 16)]
    history, state = (g.input(past) if has_past else None for past in pasts)
    h = g.Transpose(g.MatMul(x, 0.1 * normal(rng, 32, 32)), perm=[0, 2, 1])
    weight = 0.3 * normal(rng, 32, 1, 4)
    h, history = g.CausalConvWithState(h, weight, None, history, outputs=2, activation="silu")
    h = g.Transpose(h, perm=[0, 2, 1])
    decay, beta = (g.Sigmoid(g.MatMul(x, normal(rng, 32, 2))) for _ in range(2))
    heads = {"q_num_heads": 2, "kv_num_heads": 2}
    h, state = g.LinearAttention(h, h, h, state, g.Neg(decay), beta, outputs=2, **heads)
    return g.case(g.MatMul(h, 0.1 * normal(rng, 32, 32)), history, state)


@pytest.mark.parametrize("has_past", [False, True])
@pytest.mark.parametrize("rule", [None, "--allow", "--follow"])
def test_a_recurrent_state_is_half_only_if_asked(rng, has_past, rule):
    case = gated_delta_layer(rng, has_past)
    mixed = case.converted(*([rule, "LinearAttention"] if rule else []))
    onnx.checker.check_model(mixed.model, full_check=True)
    graph = strict.typed(mixed.model).graph
    types = strict.element_types(graph)
    states = {n.op_type: types[n.output[1]] for n in graph.node if len(n.output) == 2}
    assert states["CausalConvWithState"] == onnx.TensorProto.FLOAT16
    is_half = rule == "--allow" or (rule == "--follow" and not has_past)
    assert (states["LinearAttention"] == onnx.TensorProto.FLOAT16) == is_half
    for got in (mixed.run(), mixed.run("--strict"), mixed.onnxruntime()):
        assert_close(got, case.reference(), 1e-2, 1e-2)


def test_training_names_the_operator_without_a_gradient(rng, tmp_path):
    case = gated_delta_layer(rng, has_past=False)
    del case.model.graph.output[1:]
    data = {**case.feeds, "target": case.feeds["x"]}
    message = Problem(tmp_path, case.model, data, "mse").fails("there is no gradient rule")
    assert "LinearAttention" in message


def ones(*shape):
    return np.ones(shape, np.float32)


def test_empty_sequences():
    got = node("LSTM", ones(0, 2, 3), ones(1, 8, 3), ones(1, 8, 2), outputs=3, hidden_size=2).run()
    assert_close(got, [ones(0, 1, 2, 2), 0 * ones(1, 2, 2), 0 * ones(1, 2, 2)])


RNN = [ones(4, 2, 3), ones(1, 5, 3), ones(1, 5, 5)]
HEADS = ones(1, 4, 3, 8)
QKV = [ones(1, 3, 8)] * 3
LINEAR = {"opset": 29, "q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear", "outputs": 2}
GATED = {**LINEAR, "update_rule": "gated"}
DELTA = {**LINEAR, "update_rule": "delta"}
CONV = [ones(1, 3, 8), ones(3, 1, 4)]
BAD = [
    ("X must have 3 dimensions", "RNN", [ones(4, 3), *RNN[1:]], {}),
    ("W must have shape [1, 15, 3]", "GRU", RNN, {}),
    ("W must have shape [2, 5, 3]", "RNN", RNN, {"direction": "bidirectional"}),
    ("B must have shape [1, 10]", "RNN", [*RNN, ones(1, 5)], {}),
    ("between 0 and 4, not 5", "RNN", [*RNN, None, np.array([1, 5], np.int32)], {}),
    ("initial_h must have shape", "RNN", [*RNN, None, None, ones(1, 1, 5)], {}),
    ("hidden_size must be", "RNN", RNN, {"hidden_size": -5}),
    ("'Swish' is not an activation", "RNN", RNN, {"activations": ["Swish"]}),
    ("activations must have 3 names", "LSTM", RNN, {"activations": ["Tanh"]}),
    ("clip must be positive", "RNN", RNN, {"clip": -1.0}),
    ("position 5 is out", "RotaryEmbedding", [HEADS, *ones(2, 5, 4), i64([[0, 1, 5]])], {}),
    ("cos_cache must have shape [1, 3, 4]", "RotaryEmbedding", [HEADS, *ones(2, 1, 3, 8)], {}),
    ("must be even", "RotaryEmbedding", [HEADS, *ones(2, 1, 3, 4)], {"rotary_embedding_dim": 10}),
]
BAD += [
    (words, "LinearAttention", operands, attributes)
    for words, operands, attributes in [
        ("query must have 3 dimensions", [HEADS] * 3, LINEAR),
        ("value has no features", [*QKV[:2], ones(1, 3, 0)], LINEAR),
        ("key must have shape [1, 3, 8]", [QKV[0], ones(1, 3, 6), QKV[0]], LINEAR),
        ("value must have shape [1, 3, 8]", [*QKV[:2], ones(1, 2, 8)], LINEAR),
        ("among 2 key heads", [ones(1, 3, 4), *QKV[1:]], {**LINEAR, "q_num_heads": 1}),
        ("v_num_heads must be a multiple", QKV, {**LINEAR, "v_num_heads": 1}),
        ("v_num_heads must be positive", QKV, {**LINEAR, "v_num_heads": -2}),
        ("past_state must have shape [1, 2, 4, 4]", [*QKV, ones(1, 2, 4, 3)], LINEAR),
        ("'gated' needs the input decay", QKV, GATED),
        ("'linear' takes no input beta", [*QKV, None, None, ones(1, 3, 2)], LINEAR),
        ("decay must have shape [1, 3, 2] or [1, 3, 8]", [*QKV, None, ones(1, 3, 4)], GATED),
        ("beta must have shape [1, 3, 2] or [1, 3, 1]", [*QKV, None, None, ones(1, 2, 2)], DELTA),
        ("update_rule", QKV, {**LINEAR, "update_rule": "hebbian"}),
    ]
]
BAD += [
    (words, "CausalConvWithState", operands, {"opset": 29, "outputs": 2, **attributes})
    for words, operands, attributes in [
        ("input must have 3 dimensions", [HEADS, CONV[1]], {}),
        ("weight must have shape [3, 1, 4]", [CONV[0], ones(3, 3, 4)], {}),
        ("weight must have shape [3, 1, 1]", [CONV[0], ones(3, 1, 0)], {}),
        ("bias must have shape [3]", [*CONV, ones(2)], {}),
        ("past_state must have shape [1, 3, 6]", [*CONV, None, ones(1, 3, 3)], {"dilation": 2}),
        ("dilation must be positive", CONV, {"dilation": 0}),
        ("too large", CONV, {"dilation": 2**62}),
        ("activation", CONV, {"activation": "relu"}),
    ]
]


@pytest.mark.parametrize(("words", "op_type", "operands", "attributes"), BAD)
def test_bad_input(words, op_type, operands, attributes):
    node(op_type, *operands, **attributes).fails(words)
