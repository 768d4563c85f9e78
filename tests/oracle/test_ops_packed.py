"""Pack, Unpack and DequantizePacked, against ONNX's reference."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

from conversion import explain
from support import NEWEST_OPSET, Const, Graph, assert_close, i64, node, normal, relative_error

CODES = [{"bits": bits} for bits in range(1, 9)] + [
    {"radix": radix, "group_size": size} for radix, size in [(3, 5), (3, 39), (2, 62), (256, 7)]
]
WITH_CODEBOOKS = [name for name in GGUF_FORMATS if name[:8] in ("gguf:iq1", "gguf:iq2", "gguf:iq3")]


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
def test_pack_and_unpack(rng, word):
    g, packed, unpacked = Graph(NEWEST_OPSET), [], {}
    for code in CODES:
        codes = rng.integers(0, code.get("radix") or 2 ** code["bits"], (2, 65, 3), np.uint8)
        for axis in (0, 1, -1):
            packed.append(g.Pack(g.input(codes), axis=axis, output_type=word, **code))
            unpacked[g.Unpack(packed[-1], codes.shape[axis], axis=axis, **code)] = codes
    g.case(*packed).check("reference")
    assert_close(g.case(*unpacked).run(), list(unpacked.values()))


def payload(rng, name, rows, blocks):
    """Random bytes, and the attributes that read them."""
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    data = rng.integers(0, 256, rows * blocks * size, np.uint8)
    return data, {"format": name, "shape": [rows, blocks * elements]}


@pytest.mark.parametrize("name", [name for name in GGUF_FORMATS if name not in WITH_CODEBOOKS])
def test_formats_decode_to_the_same_bits(rng, name):
    data, attributes = payload(rng, name, 100, 6 if "fp4" in name else 1)
    g = Graph(NEWEST_OPSET)
    types = [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE]
    x = g.input(data)
    case = g.case(*(g.DequantizePacked(x, output_dtype=t, **attributes) for t in types))
    with np.errstate(all="ignore"):
        for got, want in zip(case.run("--threads", 3), case.reference(), strict=True):
            assert_close(got, want, rtol=0, atol=0)
            np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("name", [*WITH_CODEBOOKS, "gguf:Q4_0"])
def test_other_formats_are_refused_by_name(name):
    node("DequantizePacked", np.uint8([]), format=name, shape=[0], opset=NEWEST_OPSET).fails(name)


def packed_layer(rng, size):
    data, attributes = payload(rng, "gguf:q4_0", size, size // 32)
    data.reshape(-1, 18)[:, :2] = np.float16([0.01]).view(np.uint8)
    g = Graph(NEWEST_OPSET)
    weights = g.DequantizePacked(data, **attributes)
    return g.case(g.Gemm(g.input(normal(rng, 2, 3, size)), weights, transB=1)), weights


def test_large_weights_stay_packed(rng):
    assert "DequantizePacked" in [step["op"] for step in packed_layer(rng, 1024)[0].profile()]
    assert "DequantizePacked" not in [step["op"] for step in packed_layer(rng, 64)[0].profile()]


@pytest.mark.parametrize("size", [64, 1024])
def test_weights_decode_straight_to_half(rng, size):
    case, weights = packed_layer(rng, size)
    assert explain(case)[weights][0] == "fp16"
    mixed = case.converted()
    assert weights not in [n.input[0] for n in mixed.model.graph.node if n.op_type == "Cast"]
    for flags in [[], ["--strict"], ["--arithmetic", "half"]]:
        assert relative_error(mixed.run(*flags)[0], case.reference()[0]) < 1e-3


BYTES = np.uint8([1, 2, 255])
Q4 = {"format": "gguf:q4_0"}
BAD = [
    ("either attribute 'bits'", "Pack", [BYTES], {}),
    ("either attribute 'bits'", "Pack", [BYTES], {"radix": 3}),
    ("either attribute 'bits'", "Pack", [BYTES], {"bits": 2, "group_size": 1}),
    ("'bits' must be between 1 and 8", "Pack", [BYTES], {"bits": 9}),
    ("'radix' must be between 2 and 256", "Pack", [BYTES], {"radix": 1, "group_size": 1}),
    ("does not fit in an int64", "Pack", [BYTES], {"radix": 3, "group_size": 40}),
    ("code 255 is out of range for radix 128", "Pack", [BYTES], {"bits": 7}),
    ("int64", "Pack", [BYTES], {"bits": 8, "output_type": TensorProto.INT64}),
    ("axis -1 is out of range", "Pack", [np.uint8(1)], {"bits": 8}),
    ("9 codes take 4 words, but axis 0 of X has 3", "Unpack", [BYTES, i64(9)], {"bits": 3}),
    ("must not be negative", "Unpack", [BYTES, i64(-1)], {"bits": 3}),
    ("too large", "Unpack", [BYTES, Const(i64(2**62))], {"bits": 8}),
    ("X holds 255", "Unpack", [BYTES, i64(15)], {"radix": 3, "group_size": 5}),
    ("x must have shape [18]", "DequantizePacked", [BYTES], {"shape": [32], **Q4}),
    ("multiple of gguf:q4_0's 32", "DequantizePacked", [BYTES], {"shape": [32, 1], **Q4}),
    ("negative", "DequantizePacked", [BYTES], {"shape": [-32], **Q4}),
    ("uint8", "DequantizePacked", [BYTES], {"shape": [32], "output_dtype": 2, **Q4}),
]


@pytest.mark.parametrize(("words", "op_type", "operands", "attributes"), BAD)
def test_bad_input(words, op_type, operands, attributes):
    node(op_type, *operands, opset=NEWEST_OPSET, **attributes).fails(words)
