"""One node of each of onnxruntime's own operators, in the forms that its exporters write."""

from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper

from support import Const, Graph, f32, i64, normal

B, S, PAST, HEADS, SIZE, POSITIONS = 2, 5, 3, 4, 16, 20
WIDTH = HEADS * SIZE
RNG = np.random.default_rng(0)


def fed(*shape):
    return normal(RNG, *shape)


def weight(*shape, scale=0.3):
    return Const(normal(RNG, *shape) * np.float32(scale))


def i32(values):
    return np.asarray(values, np.int32)


def tables(pairs):
    angles = np.outer(np.arange(POSITIONS), 1e4 ** -np.linspace(0, 1, pairs, endpoint=False))
    return Const(f32(np.cos(angles))), Const(f32(np.sin(angles)))


@dataclass
class Form:
    op_type: str
    operands: list
    attributes: dict = field(default_factory=dict)
    outputs: str = "f"  # a letter for each: fp32, int32, or "-" to omit it

    def case(self, opset=17):
        g = Graph(opset)
        names = [
            None if x is None else g.const(x.value) if isinstance(x, Const) else g.input(x)
            for x in self.operands
        ]
        results = ["" if kind == "-" else f"y{i}" for i, kind in enumerate(self.outputs)]
        domain = "" if self.op_type == "SimplifiedLayerNormalization" else "com.microsoft"
        g.op(self.op_type, *names, outputs=results, name="fused", domain=domain, **self.attributes)
        case = g.case(*filter(None, results), infer=False)
        for output, kind in zip(
            case.model.graph.output, self.outputs.replace("-", ""), strict=True
        ):
            element = TensorProto.FLOAT if kind == "f" else TensorProto.INT32
            output.type.CopyFrom(helper.make_tensor_type_proto(element, None))
        return case


def attention(mask=None, past=None, bias=None, outputs="f", columns=3 * WIDTH, **attributes):
    operands = [fed(B, S, 24), weight(24, columns), weight(columns), mask, past, bias]
    return Form("Attention", operands, {"num_heads": HEADS, **attributes}, outputs)


def multi_head(*rest, keys=7, by_head=False, outputs="f", **attributes):
    shape = (B, HEADS, keys, SIZE) if by_head else (B, keys, WIDTH)
    operands = [fed(B, S, WIDTH), fed(*shape), fed(*shape), *rest]
    return Form("MultiHeadAttention", operands, {"num_heads": HEADS, **attributes}, outputs)


def group_query(lengths, *rest, tokens=S, room=None, total=None, packed=False, **attributes):
    rows, shared = len(lengths), 2
    qkv = [fed(rows, tokens, heads * SIZE) for heads in (HEADS, shared, shared)]
    qkv = [np.concatenate(qkv, -1), None, None] if packed else qkv
    past = [None if room is None else fed(rows, shared, room, SIZE) for _ in range(2)]
    operands = [*qkv, *past, i32(lengths) - 1, i32(total or max(lengths)), *rest]
    attributes = {"num_heads": HEADS, "kv_num_heads": shared, **attributes}
    return Form("GroupQueryAttention", operands, attributes, "fff")


def embedding(segments=True, mask=None, positions=None, outputs="fi"):
    ids, kinds = (i32(RNG.integers(0, count, (B, S))) for count in (50, 2))
    operands = [ids, kinds if segments else None, weight(50, WIDTH), weight(9, WIDTH)]
    operands += [weight(2, WIDTH) if segments else None, weight(WIDTH), weight(WIDTH)]
    return Form("EmbedLayerNormalization", [*operands, mask, positions], {}, outputs)


def conv(activation, *parameters, residual=None):
    attributes = {"activation": activation, "pads": [1, 1, 1, 1], "strides": [2, 1], "group": 2}
    attributes |= {"activation_params": list(parameters)} if parameters else {}
    return Form("FusedConv", [fed(B, 4, 6, 6), weight(8, 2, 3, 3), weight(8), residual], attributes)


def rotary(shape, positions, pairs=SIZE // 2, **attributes):
    return Form("RotaryEmbedding", [fed(*shape), i64(positions), *tables(pairs)], attributes)


def rows():
    return fed(B, S, WIDTH)


def vectors(count):
    return [weight(WIDTH) for _ in range(count)]


def cache():
    return [fed(B, HEADS, PAST, SIZE) for _ in range(2)]


PADDING = i32(np.tri(B, S, 2))
PLACES = RNG.integers(0, 9, (B, S))
FORMS = {
    "gelu": Form("Gelu", [rows()]),
    "bias gelu": Form("BiasGelu", [rows(), *vectors(1)]),
    "fast gelu": Form("FastGelu", [rows()]),
    "fast gelu, bias": Form("FastGelu", [rows(), *vectors(1)]),
    "quick gelu": Form("QuickGelu", [rows()]),
    "quick gelu, alpha": Form("QuickGelu", [rows()], {"alpha": 1.0}),
    "skip norm": Form("SkipLayerNormalization", [rows() * 1e-3, rows() * 1e-3, *vectors(1)]),
    "skip norm, all": Form(
        "SkipLayerNormalization", [rows(), fed(S, WIDTH), *vectors(3)], {"epsilon": 0.1}, "f--f"
    ),
    "skip rms": Form("SkipSimplifiedLayerNormalization", [rows(), rows(), *vectors(1)]),
    "skip rms, all": Form(
        "SkipSimplifiedLayerNormalization", [rows(), rows(), *vectors(2)], {"epsilon": 0.1}, "f--f"
    ),
    "rms": Form("SimplifiedLayerNormalization", [rows() * 1e-2, *vectors(1)]),
    "rms, two axes": Form(
        "SimplifiedLayerNormalization",
        [rows(), weight(S, WIDTH)],
        {"axis": 1, "epsilon": 0.1, "stash_type": 1},
    ),
    "embedding": embedding(mask=PADDING),
    "embedding, bare": embedding(segments=False),
    "embedding, positions": embedding(positions=i32(PLACES), outputs="fif"),
    "embedding, shared positions": embedding(positions=i32(PLACES[:1])),
    "matmul": Form("FusedMatMul", [rows(), weight(WIDTH, 24)], {"alpha": 0.3}),
    "matmul, weight": Form("FusedMatMul", [rows(), weight(24, WIDTH)], {"transB": 1}),
    "matmul, both": Form("FusedMatMul", [fed(B, 6, 3), fed(B, 4, 6)], {"transA": 1, "transB": 1}),
    "matmul, batches": Form(
        "FusedMatMul",
        [fed(3, 2, 4, 6), fed(5, 2, 4, 6)],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    "gemm": Form(
        "FusedGemm",
        [fed(S, 8), weight(6, 8), weight(6)],
        {"transB": 1, "alpha": 0.5, "activation": "LeakyRelu", "activation_alpha": 0.3},
    ),
    "conv, relu": conv("Relu", residual=fed(B, 8, 3, 6)),
    "conv, clip": conv("Clip", -0.5, 1.0),
    "conv, leaky": conv("LeakyRelu", 0.2),
    "conv, hard sigmoid": conv("HardSigmoid", 0.3, 0.4),
    "conv, tanh": conv("Tanh"),
    "rotary": rotary((B, HEADS, S, SIZE), PLACES),
    "rotary, heads from the table": rotary((B, S, WIDTH), PLACES, interleaved=1),
    "rotary, first position": rotary((B, S, WIDTH), [4], num_heads=HEADS),
    "rotary, partly": rotary((B, S, WIDTH), PLACES, 4, num_heads=HEADS, rotary_embedding_dim=8),
    "attention": attention(scale=0.4),
    "attention, lengths": attention(i32([S, 0])),
    "attention, ranges": attention(i32([S, 3, 2, 0])),
    "attention, padding": attention(PADDING, mask_filter_value=-2.0),
    "attention, by query": attention(i32(RNG.integers(0, 2, (B, S, S))), mask_filter_value=-9.0),
    "attention, dummy mask": attention(i32([[1]])),
    "attention, sizes": attention(columns=2 * WIDTH + 32, qkv_hidden_sizes=[WIDTH, WIDTH, 32]),
    "attention, bias": attention(PADDING, bias=fed(1, HEADS, S, S)),
    "attention, causal": attention(PADDING, unidirectional=1, outputs="ff"),
    "attention, past": attention(
        i32(np.ones((B, PAST + S))), np.stack(cache()), unidirectional=1, outputs="ff"
    ),
    "multi head": multi_head(weight(3 * WIDTH), i32([7, 2]), scale=0.4),
    "multi head, masks": multi_head(None, i32(np.tri(B, 7, 3)), fed(B, 1, S, 7)),
    "multi head, causal": multi_head(keys=S, unidirectional=1, outputs="fff"),
    "multi head, past": multi_head(
        weight(3 * WIDTH), None, None, *cache(), keys=S, unidirectional=1, outputs="fff"
    ),
    "multi head, cached cross": multi_head(weight(3 * WIDTH), by_head=True),
    "multi head, causal, more keys": multi_head(unidirectional=1),
    "multi head, scores": multi_head(outputs="ffff"),
    "group query, prompt": group_query([S, S], scale=0.4, softcap=2.0),
    "group query, empty past": group_query([S], room=0, packed=True),
    "group query, step": group_query([4, 2], tokens=1, room=PAST),
    "group query, buffer": group_query([6, 3], tokens=1, room=12),
    "group query, chunk": group_query([PAST + S], room=PAST, local_window_size=4),
    "group query, rotary": group_query([S, S], *tables(8), do_rotary=1, rotary_interleaved=1),
    "group query, rotary step": group_query([4, 2], *tables(8), tokens=1, room=PAST, do_rotary=1),
    "group query, positions": group_query(
        [4, 2], *tables(8), i64([[9], [7]]), tokens=1, room=PAST, do_rotary=1
    ),
    "group query, prompt's positions": group_query([S, S], *tables(8), i64(PLACES), do_rotary=1),
    "group query, bias": group_query([6], None, None, None, fed(1, HEADS, 1, 6), tokens=1, room=5),
    "group query, smooth": group_query([S], smooth_softmax=1),
    "group query, sinks": group_query(
        [PAST + S], None, None, None, fed(1, 1, S, 8), weight(HEADS), room=PAST, local_window_size=3
    ),
}
