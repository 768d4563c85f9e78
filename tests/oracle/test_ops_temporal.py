"""RNN, GRU, LSTM, Attention and RotaryEmbedding."""

import numpy as np
import pytest

from support import Graph, assert_close, i64, node, normal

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


@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize("attributes", [{"softcap": 1.5}, {"is_causal": 1}])
def test_attention_shows_its_scores(attributes, mode):
    rng = np.random.default_rng(0)
    operands = [*attention_operands(rng, 133, 140), normal(rng, 133, 140)]
    node("Attention", *operands, outputs=4, qk_matmul_output_mode=mode, **attributes).check(
        "reference"
    )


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


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [0, 26])
def test_rotary_embedding(turned, interleaved):
    rng = np.random.default_rng(0)
    x, pairs = normal(rng, 3, 5, 67, 70), (turned or 70) // 2
    g, outputs = Graph(), []
    options = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": 5}
    for name in (g.input(x), g.input(side_by_side(x))):
        for samples in (1, 3):
            positions = g.input(rng.integers(0, 90, (samples, 67)))
            outputs += [
                g.RotaryEmbedding(name, *normal(rng, 2, 90, pairs), positions, **options),
                g.RotaryEmbedding(name, *normal(rng, 2, samples, 67, pairs), **options),
            ]
    g.case(*outputs).check("reference")


def ones(*shape):
    return np.ones(shape, np.float32)


def test_empty_sequences():
    got = node("LSTM", ones(0, 2, 3), ones(1, 8, 3), ones(1, 8, 2), outputs=3, hidden_size=2).run()
    assert_close(got, [ones(0, 1, 2, 2), 0 * ones(1, 2, 2), 0 * ones(1, 2, 2)])
    got = node("Attention", ones(1, 2, 3, 4), ones(1, 2, 0, 4), ones(1, 2, 0, 5)).run()
    assert_close(got, [0 * ones(1, 2, 3, 5)])
    got = node("Attention", ones(1, 2, 0, 4), ones(1, 2, 3, 4), ones(1, 2, 3, 5), outputs=3).run()
    assert_close(got, [ones(1, 2, 0, 5), ones(1, 2, 3, 4), ones(1, 2, 3, 5)])


RNN = [ones(4, 2, 3), ones(1, 5, 3), ones(1, 5, 5)]
HEADS = ones(1, 4, 3, 8)
QKV = [HEADS] * 3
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
    ("q_num_heads", "Attention", [ones(1, 3, 8)] * 3, {}),
    ("into 3 heads", "Attention", [ones(1, 3, 8)] * 3, {"q_num_heads": 3, "kv_num_heads": 1}),
    ("K must have shape [1, 4, 3, 8]", "Attention", [HEADS, ones(1, 4, 3, 7), HEADS], {}),
    ("V must have shape [1, 4, 3, 8]", "Attention", [HEADS, HEADS, ones(1, 4, 2, 8)], {}),
    ("among 3 key heads", "Attention", [HEADS, *ones(2, 1, 3, 3, 8)], {}),
    ("attn_mask: shape [3, 4] does not", "Attention", [*QKV, ones(3, 4)], {}),
    ("must be given together", "Attention", [*QKV, None, HEADS], {}),
    ("past_value must have shape", "Attention", [*QKV, None, HEADS, ones(1, 4, 2, 8)], {}),
    ("between 0 and 3, not 4", "Attention", [*QKV, None, None, None, i64([4])], {}),
    ("position 5 is out", "RotaryEmbedding", [HEADS, *ones(2, 5, 4), i64([[0, 1, 5]])], {}),
    ("cos_cache must have shape [1, 3, 4]", "RotaryEmbedding", [HEADS, *ones(2, 1, 3, 8)], {}),
    ("must be even", "RotaryEmbedding", [HEADS, *ones(2, 1, 3, 4)], {"rotary_embedding_dim": 10}),
]


@pytest.mark.parametrize(("words", "op_type", "operands", "attributes"), BAD)
def test_bad_input(words, op_type, operands, attributes):
    node(op_type, *operands, **attributes).fails(words)
