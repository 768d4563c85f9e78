"""Small decoders in the forms that exporters write, and the plain loop that users run them in."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from support import Graph, f32, i64, normal, onnxruntime_session

WORDS, LONGEST, LAYERS, HEADS, KEY_HEADS, SIZE = 61, 700, 2, 6, 2, 8
WIDTH = HEADS * SIZE
SLOTS = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
# How attention and its cache are spelled.
IN_PLACE = [
    "spelled_out",
    "transposed_keys",
    "attention",
    "repeated",
    "group_query",
    "merged",
    "masked_by_where",
    "computed_scale",
    "turned_as_a_stack",
]
COPIED = ["sliding_window", "read_by_others"]


def size_of(g, x, axis):
    return g.Unsqueeze(g.Gather(g.Shape(x), i64(axis)), [0])


def repeated(g, x):
    """As transformers' repeat_kv is traced."""
    batch, heads, rows, columns = (size_of(g, x, axis) for axis in range(4))
    group = HEADS // KEY_HEADS
    sizes = g.Reshape(g.Concat(batch, heads, [group], rows, columns, axis=0), [-1])
    ones = g.ConstantOfShape(g.Shape(sizes), value=onnx.numpy_helper.from_array(i64([1])))
    spread = g.Expand(g.Unsqueeze(x, [2]), g.Where(g.Equal(sizes, g.Mul(ones, -1)), ones, sizes))
    return g.Reshape(spread, g.Concat(batch, g.Mul(heads, group), rows, columns, axis=0))


def by_head(g, x):
    return g.Transpose(g.Reshape(x, [0, 0, -1, SIZE]), perm=[0, 2, 1, 3])


def is_seen(g, tokens, keys):
    """The causal mask, and the caller's."""
    places = g.Range(0, g.Squeeze(keys), 1)
    queries = g.Unsqueeze(g.Slice(places, g.Neg(tokens), keys), [1])
    mask = g.Cast(g.Slice("attention_mask", g.Neg(keys), [2 * LONGEST], [1]), to=TensorProto.BOOL)
    return g.And(g.LessOrEqual(places, queries), g.Unsqueeze(mask, [1, 2]))


def attend(g, form, qkv, pasts, names):
    """Returns the result by token, and leaves the presents under these names."""
    if form == "group_query":
        mask = "attention_mask"
        last = g.Cast(g.Sub(g.ReduceSum(mask, [1], keepdims=0), 1), to=TensorProto.INT32)
        total = g.Cast(g.Gather(g.Shape(mask), 1), to=TensorProto.INT32)
        heads = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "domain": "com.microsoft"}
        outputs = [g.fresh("y"), *names]
        return g.GroupQueryAttention(*qkv, *pasts, last, total, outputs=outputs, **heads)[0]
    q, k, v = (by_head(g, x) for x in qkv)
    turn = form == "transposed_keys"
    if form == "attention":
        seen = is_seen(g, size_of(g, q, 2), size_of(g, "attention_mask", 1))
        y = g.Attention(q, k, v, seen, *pasts, outputs=[g.fresh("y"), *names])[0]
    else:
        pasts = [g.Concat(past, axis=2) for past in pasts] if form == "computed_scale" else pasts
        whole = [g.fresh("all"), g.fresh("all")] if form == "sliding_window" else names
        fresh = [g.Transpose(k, perm=[0, 1, 3, 2]) if turn else k, v]
        for i, axis in enumerate([3 if turn else -2, 2]):
            g.Concat(*pasts[i : i + 1], fresh[i], axis=axis, outputs=whole[i : i + 1])
            if form == "sliding_window":
                g.Slice(whole[i], [-6], [LONGEST], [2], outputs=names[i : i + 1])
        if form == "read_by_others":
            whole = [g.Mul(g.Abs(x), g.Sign(x)) for x in whole]
        keys, values = (repeated(g, x) for x in whole)
        seen = is_seen(g, size_of(g, q, 2), size_of(g, values, 2))
        if form == "repeated":
            y = g.Attention(q, keys, values, seen)
        else:
            if form == "turned_as_a_stack":
                rows, batch = (g.Slice(g.Shape(keys), [i], [i + 1]) for i in (-2, 0))
                stack = g.Transpose(
                    g.Reshape(keys, g.Concat([-1], rows, [SIZE], axis=0)), perm=[0, 2, 1]
                )
                keys = g.Reshape(stack, g.Concat(batch, [HEADS, SIZE], rows, axis=0))
            elif not turn:
                keys = g.Transpose(keys, perm=[0, 1, 3, 2])
            if form == "computed_scale":
                size = g.Cast(g.Slice(g.Shape(q), [-1], [2**63 - 1]), to=TensorProto.FLOAT)
                root = g.Sqrt(g.Div(f32([1]), g.Sqrt(size)))
                scores = g.MatMul(g.Mul(q, root), g.Mul(keys, root))
            else:
                scores = g.Mul(g.MatMul(q, keys), SIZE**-0.5)
            if form == "masked_by_where":
                scores = g.Where(seen, scores, -1e4)
            else:
                scores = g.Add(scores, g.Where(seen, 0.0, -1e4))
            y = g.MatMul(g.Softmax(scores), values)
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def layers(g, form, has_past, prefix=""):
    """Returns the outputs' names. The weights are the main graph's."""
    x = g.Add(g.Gather("words", "input_ids"), g.Gather("places", "position_ids"))
    presents = [f"{prefix}present.{slot}" for slot in SLOTS]
    for i in range(LAYERS):
        normed = g.LayerNormalization(x, np.ones(WIDTH, np.float32))
        qkv = [g.MatMul(normed, f"{name}{i}") for name in "qkv"]
        pasts = [f"past_key_values.{slot}" for slot in SLOTS[2 * i : 2 * i + 2] if has_past]
        x = g.Add(x, g.MatMul(attend(g, form, qkv, pasts, presents[2 * i : 2 * i + 2]), f"o{i}"))
    return [g.MatMul(x, "head", outputs=[prefix + "logits"], name=prefix + "head"), *presents]


def decoder(form="spelled_out", value_scale=1):
    """Every form computes the same, but for the sliding window."""
    rng, g = np.random.default_rng(0), Graph(23)
    for name, length in [("input_ids", "tokens"), ("attention_mask", "total")]:
        g.input(i64([[1]]), name, ["batch", length])
    g.input(i64([[0]]), "position_ids", ["batch", "tokens"])

    def cache_dims(slot, length):
        turn = form == "transposed_keys" and "key" in slot
        size = "kv_cache_dim" if form == "group_query" else SIZE
        return ["batch", KEY_HEADS, *([size, length] if turn else [length, size])]

    for slot in SLOTS if form != "no_cache" else []:
        g.input(f32([]), f"past_key_values.{slot}", cache_dims(slot, "past"))
    for name, rows in [("words", WORDS), ("places", LONGEST)]:
        g.const(normal(rng, rows, WIDTH), name)
    g.const(normal(rng, WIDTH, WORDS) / 4, "head")
    for i in range(LAYERS):
        factors = {"q": 1, "k": 1, "v": value_scale, "o": 2 / value_scale}
        for name, factor in factors.items():
            columns = KEY_HEADS * SIZE if name in "kv" else WIDTH
            g.const(normal(rng, WIDTH, columns) * f32(factor / WIDTH**0.5), f"{name}{i}")
    outputs = ["logits", *(f"present.{slot}" for slot in SLOTS)]
    if form == "merged":
        branches = {}
        for name, has_past in [("then_branch", True), ("else_branch", False)]:
            branch = g.child()
            branches[name] = branch.body(*layers(branch, form, has_past, name + "/"))
        g.If(g.input(np.array([True]), "use_cache_branch"), outputs=outputs, **branches)
    else:
        layers(g, form, form != "no_cache")
    model = g.case(infer=False).model
    shapes = [["batch", "tokens", WORDS], *(cache_dims(slot, "total") for slot in SLOTS)]
    for name, shape in zip(outputs[: 1 if form == "no_cache" else None], shapes, strict=False):
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    return model


def step_inputs(ids, past):
    """For rows of new ids, after so many tokens."""
    ids = np.atleast_2d(i64(ids))
    rows, count = ids.shape
    return {
        "input_ids": ids,
        "attention_mask": np.ones((rows, past + count), np.int64),
        "position_ids": np.tile(np.arange(past, past + count), (rows, 1)),
    }


class PlainLoop:
    """Feeds each present back as a past, on onnxruntime or on what `run` stands for."""

    def __init__(self, model, rows=1, run=None):
        session = None if run else onnxruntime_session(model)
        self.run = run or (lambda inputs: session.run(None, inputs))
        self.is_merged = any(port.name == "use_cache_branch" for port in model.graph.input)
        self.cache, self.past = {}, 0
        sizes = {"batch": rows, "past": 0, "kv_cache_dim": SIZE}
        for port in (port for port in model.graph.input if port.name.startswith("past")):
            kind = port.type.tensor_type
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in kind.shape.dim]
            self.cache[port.name] = np.zeros(shape, helper.tensor_dtype_to_np_dtype(kind.elem_type))

    def step(self, ids):
        inputs = step_inputs(ids, self.past) | self.cache
        if self.is_merged:
            inputs["use_cache_branch"] = np.array([self.past > 0])
        logits, *presents = self.run(inputs)
        self.cache = dict(zip(self.cache, presents, strict=True))
        self.past += logits.shape[1]
        return logits

    def greedy(self, prompt, count):
        ids = [int(self.step(prompt)[0, -1].argmax())]
        while len(ids) < count:
            ids.append(int(self.step(ids[-1:])[0, -1].argmax()))
        return ids
