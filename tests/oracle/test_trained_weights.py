"""What `ampc train` trains: parameters and not buffers, by module, tied as they were in PyTorch."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from safetensors import safe_open
from safetensors.numpy import save_file

from support import Case, f32, normal, relative_error
from training_runs import F32, SGD, Problem

RANDOM = np.random.default_rng(0)
ANGLES = np.arange(12)[:, None] * 0.1 ** np.arange(4)
PLACES = """sizes = Shape(x)  length = Gather(sizes, one)  places = Range(zero, length, one)
            row = Cast<to=1>(places)  at = Unsqueeze(row, last)"""
COUNTS = {"zero": np.int64(0), "one": np.int64(1), "last": np.int64([-1])}


def matrix(*shape):
    return normal(RANDOM, *shape) / np.float32(np.sqrt(shape[0]))


def gain(size=8):
    return 1 + 0.1 * normal(RANDOM, size)


def parsed(text, x="float[N,12,8]", y="float[N,12,8]", scopes=None, **arrays):
    """`scopes` has the module of the node that gives each value, as PyTorch's metadata does."""
    head = '<ir_version: 10, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{head} g ({x} x) => ({y} y) {{ {text} }}")
    for name, array in arrays.items():
        array = np.asarray(array)
        array = f32(array) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    for node in model.graph.node:
        if node.output[0] in (scopes or {}):
            names = ["", scopes[node.output[0]], node.output[0]]
            helper.set_metadata_props(node, {"pkg.torch.onnx.name_scopes": str(names)})
    return model


def problem_for(folder, model):
    declared = model.graph.input[0].type.tensor_type
    shape = [dim.dim_value or 4 for dim in declared.shape.dim]
    is_float = declared.elem_type == onnx.TensorProto.FLOAT
    x = normal(RANDOM, *shape) if is_float else RANDOM.integers(0, 12, shape)
    (y,) = Case(model, {"x": x}).onnxruntime()
    return Problem(folder, model, {"x": x, "target": y + normal(RANDOM, *y.shape)}, "mse")


def changes(problem, *flags):
    """The weights that a step changes, and the report."""
    outcome = problem.train(*F32, *SGD, "--lr", 0.1, "--steps", 1, "--json", *flags)
    changed = {name for name, w in outcome.weights.items() if name not in problem.start}
    changed |= {name for name, w in problem.start.items() if (outcome.weights[name] != w).any()}
    return changed, json.loads(outcome.stdout)


LAYER = "h = MatMul(x, w) "
BUFFERS = {
    "rotary frequencies": (
        f"{LAYER} {PLACES} a = Mul(at, k)  c = Cos(a)  y = Mul(h, c)",
        {"k": [1, 0.3, 0.2, 0.01, 1, 0.3, 0.2, 0.01], **COUNTS},
        "fixed table",
    ),
    "frequencies of a time": (
        "t = ReduceMean<axes=[2]>(x)  a = MatMul(t, k)  s = Sin(a)  y = MatMul(s, w)",
        {"k": [0.5 ** np.arange(8)]},
        "fixed table",
    ),
    "cosines": (f"{LAYER} y = Mul(h, k)", {"k": np.cos(np.tile(ANGLES, 2))}, "fixed table"),
    "sinusoidal positions": (
        f"{LAYER} {PLACES} p = Gather(k, places)  y = Add(h, p)",
        {"k": np.hstack([np.sin(ANGLES), np.cos(ANGLES)]), **COUNTS},
        "fixed table",
    ),
    "Fourier basis": (
        "s = MatMul(x, k)  y = MatMul(s, w)",
        {
            "k": np.cos(np.outer(np.arange(8), np.arange(8)) * np.pi / 4)
            * np.hanning(10)[1:-1, None]
        },
        "fixed table",
    ),
    "mel filters": (
        "s = MatMul(x, k)  y = MatMul(s, w)",
        {"k": 0.7 * np.eye(8) + 0.3 * np.eye(8, k=1)},
        "fixed table",
    ),
    "blur": (
        f"{LAYER} y = Conv<group=12, pads=[1,1]>(h, k)",
        {"k": np.tile([0.25, 0.5, 0.25], (12, 1, 1))},
        "fixed table",
    ),
    "slopes": (
        f"{LAYER} {PLACES} b = Mul(at, k)  y = Add(h, b)",
        {"k": 0.5 ** np.arange(1, 9), **COUNTS},
        "fixed table",
    ),
    "cosines and sines in one table": (
        f"{LAYER} c = Gather(k, zero)  y = Mul(h, c)",
        {"k": [np.cos(np.tile(ANGLES, 2)), np.sin(np.tile(ANGLES, 2))], **COUNTS},
        "fixed table",
    ),
    "slow cosines": (
        f"{LAYER} y = Mul(h, k)",
        {"k": np.cos(np.tile(ANGLES / 8, 2))},
        "fixed table",
    ),
    "frequencies of stored positions": (
        f"{LAYER} a = Mul(l, k)  c = Cos(a)  y = Mul(h, c)",
        {"k": np.tile(ANGLES[1], 2), "l": np.arange(12)[:, None] / 12},
        "fixed table",
    ),
    "edge filters over all channels": (
        f"{LAYER} y = Conv<pads=[1,1]>(h, k)",
        {"k": matrix(12, 12, 1) * [-1, 0, 1]},
        "fixed table",
    ),
    "a decay over distance": (
        f"{LAYER} y = MatMul(k, h)",
        {"k": np.tril(0.9 ** (np.arange(12.0)[:, None] - np.arange(12)))},
        "fixed table",
    ),
    "a periodic window": (
        "s = Mul(x, k)  y = MatMul(s, w)",
        {"k": np.hanning(9)[:-1]},
        "fixed table",
    ),
    "a schedule of noise": (
        f"{LAYER} t = ArgMax<axis=2>(x)  a = Gather(k, t)  y = Mul(h, a)",
        {"k": np.cumprod(1 - np.linspace(1e-4, 0.2, 20))},
        "fixed table",
    ),
    "centres of bins": (
        f"{LAYER} p = Softmax(h)  y = Mul(p, k)",
        {"k": np.linspace(-1, 1, 8)},
        "fixed table",
    ),
    "a bias for distances": (
        f"{LAYER} y = Add(h, k)",
        {"k": -0.3 * np.abs(np.arange(12)[:, None] - np.arange(8))},
        "fixed table",
    ),
    "dense adjacency": (
        f"{LAYER} y = MatMul(k, h)",
        {"k": 1 / (1 + np.abs(np.arange(12)[:, None] - np.arange(12)))},
        "fixed table",
    ),
    "running sums": (f"{LAYER} y = MatMul(k, h)", {"k": np.tri(12)}, "fixed table"),
    "one-hot codes": (
        "t = ArgMax<axis=2, keepdims=0>(x)  e = Gather(k, t)  y = MatMul(e, w)",
        {"k": np.eye(8)},
        "fixed table",
    ),
    "singular vectors": (
        "a = MatMul(w, k)  s = MatMul(l, a)  n = Div(w, s)  y = MatMul(x, n)",
        dict(zip("kl", np.linalg.qr(matrix(8, 8))[0], strict=False)),
        "fixed table",
    ),
    "mask of keys": (
        f"{LAYER} t = Transpose<perm=[0,2,1]>(h)  s = MatMul(t, h)  m = Add(s, k)  p = Softmax(m) "
        "y = MatMul(x, p)",
        {"k": -1e4 * (np.arange(8) > 5)},
        "mask or grid",
    ),
    "window mask": (f"{LAYER} y = Add(h, k)", {"k": -100 * np.tri(12, 8)}, "mask or grid"),
    "pruning mask": ("v = Mul(w, k)  y = MatMul(x, v)", {"k": np.tri(8)}, "mask or grid"),
    "mean and deviation": (
        "c = Sub(x, k)  s = Div(c, l)  y = MatMul(s, w)",
        {"k": gain() - 1, "l": gain()},
        "statistics of the data",
    ),
    "scale and shift of the input": (
        "c = Mul(x, k)  s = Add(c, l)  y = MatMul(s, w)",
        {"k": gain(), "l": gain() - 1},
        "statistics of the data",
    ),
    "a spelled-out batch norm": (
        f"{LAYER} c = Sub(h, k)  v = Add(l, tiny)  d = Sqrt(v)  y = Div(c, d)",
        {"k": gain() - 1, "l": gain(), "tiny": 1e-5},
        "statistics of the data",
    ),
    "lowest and highest": (
        "c = Sub(x, k)  d = Sub(l, k)  s = Div(c, d)  y = MatMul(s, w)",
        {"k": -gain(), "l": gain()},
        "statistics of the data",
    ),
    "a mean that is added back": (
        "c = Sub(x, k)  h = MatMul(c, w)  y = Add(h, k)",
        {"k": gain()},
        "statistics of the data",
    ),
    "a frozen batch norm": (
        f"""{LAYER} v = Add(l, tiny)  d = Sqrt(v)  s = Div(unit, d)  m = Mul(k, s)
            b = Sub(bias, m)  p = Mul(h, s)  y = Add(p, b)""",
        {"k": gain() - 1, "l": gain(), "bias": gain() - 1, "tiny": 1e-5, "unit": 1.0},
        "statistics of the data",
    ),
    "units of the result": (
        f"{LAYER} p = Add(h, bias)  s = Mul(p, k)  y = Add(s, l)",
        {"k": 9 * gain(), "l": 70 * gain(), "bias": gain() - 1},
        "statistics of the data",
    ),
    "scale of attention": (f"{LAYER} s = Mul(h, k)  y = Softmax(s)", {"k": [0.35]}, None),
    "a spelled-out group norm": (
        f"""{LAYER} r = Reshape(h, groups)  n = InstanceNormalization(r, k, l)
            back = Shape(h)  y = Reshape(n, back)""",
        {"k": np.ones(2), "l": np.zeros(2), "groups": np.int64([0, 2, -1])},
        None,
    ),
}


@pytest.mark.parametrize("name", BUFFERS)
def test_a_buffer_stays(tmp_path, name):
    text, arrays, reason = BUFFERS[name]
    problem = problem_for(tmp_path, parsed(text, w=matrix(8, 8), **arrays))
    changed, report = changes(problem)
    assert changed == {"w", "bias"} & problem.start.keys() and not report["warnings"]
    assert {weight["reason"] for weight in report["frozen"]} == {reason} - {None}


PARAMETERS = {
    "positions that are smooth": (
        f"{LAYER} y = Add(h, k)",
        {"k": np.cumsum(matrix(12, 8), 0) / 9},
    ),
    "positions on the input": ("s = Add(x, k)  y = MatMul(s, w)", {"k": matrix(12, 8)}),
    "a periodic layer": ("a = MatMul(x, k)  s = Sin(a)  y = MatMul(s, w)", {"k": matrix(8, 8)}),
    "a norm of the input": (
        """q = Mul(x, x)  m = ReduceMean<axes=[2]>(q)  d = Sqrt(m)  n = Div(x, d)
           c = Mul(n, k)  s = Add(c, l)  y = MatMul(s, w)""",
        {"k": gain(), "l": gain() - 1},
    ),
    "centres": ("d = Sub(x, k)  s = Abs(d)  y = MatMul(s, w)", {"k": gain()}),
    "a layer scale": (f"{LAYER} s = Mul(h, k)  y = Add(s, x)", {"k": np.full(8, 1e-5)}),
    "a gate": (f"{LAYER} s = Mul(h, k)  y = Add(s, x)", {"k": [0.5]}),
    "an evenly spaced gain": (f"{LAYER} y = Mul(h, k)", {"k": np.linspace(0.5, 1.5, 8)}),
    "a direction that is normalised": (
        f"{LAYER} n = ReduceL2(k)  d = Div(k, n)  y = Mul(h, d)",
        {"k": np.linalg.qr(matrix(8, 8))[0][0]},
    ),
    "the identity": (f"{LAYER} y = MatMul(h, k)", {"k": np.eye(8)}),
    "evenly spaced": (f"{LAYER} y = MatMul(h, k)", {"k": np.linspace(-1, 1, 64).reshape(8, 8)}),
    "a filter that starts as the identity": (
        f"{LAYER} y = Conv<group=12, pads=[1,1]>(h, k)",
        {"k": np.tile([0.0, 1, 0], (12, 1, 1))},
    ),
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_parameter_that_looks_like_a_buffer_learns(tmp_path, name):
    text, arrays = PARAMETERS[name]
    problem = problem_for(tmp_path, parsed(text, w=matrix(8, 8), **arrays))
    assert changes(problem)[0] == problem.start.keys()


def test_buffers_of_a_very_small_model_stay(tmp_path):
    text = "s = Div(x, spread)  h = MatMul(s, w)  y = Mul(h, mask)"
    arrays = {"spread": gain(3), "w": matrix(3, 3), "mask": [1.0, 0, 1]}
    model = parsed(text, "float[N,3]", "float[N,3]", **arrays)
    assert changes(problem_for(tmp_path, model))[0] == {"w"}


def test_the_scale_of_attention_stays_behind_a_small_embedding(tmp_path):
    text = """e = Gather(table, x)  h = MatMul(e, w)  q = Mul(h, k)  t = Transpose<perm=[0,2,1]>(h)
              s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, h)"""
    model = parsed(text, "int64[N,12]", table=matrix(12, 8), w=matrix(8, 8), k=[0.35])
    assert changes(problem_for(tmp_path, model))[0] == {"table", "w"}


def test_what_an_exporter_made_up_stays(tmp_path):
    text = f"{LAYER} s = Add(h, val_1)  n = LayerNormalization(s, val_2)  y = Mul(n, val_3)"
    arrays = {"val_1": np.tile(gain(), (12, 1)), "val_2": np.ones(8), "val_3": [0.35]}
    model = parsed(text, scopes=dict.fromkeys("sny", "block"), w=matrix(8, 8), **arrays)
    assert changes(problem_for(tmp_path, model))[0] == {"w"}


def test_constants_that_a_simplifier_made_initializers_stay(tmp_path):
    """Training the zero of PyTorch's guard would also let the NaN of an empty row through."""
    text = f"""{LAYER} s = Add(h, mask)  p = Softmax(s)  bad = IsNaN(p)  q = Where(bad, nought, p)
               g = Mul(q, k)  m = MatMul(g, l)  y = Add(m, folded)"""
    mask = np.where(np.arange(12)[:, None] < 9, 0, -np.inf)
    arrays = {"nought": [0.0], "k": gain(), "l": matrix(8, 32), "folded": gain(32)}
    model = parsed(text, y="float[N,12,32]", w=matrix(8, 8), mask=mask, **arrays)
    names = {
        "nought": "/attention/Constant_18_output_0",
        "k": "/Constant_output_0",
        "l": "/Constant_1_output_0",
        "folded": "/Constant_2/Unsqueeze_output_0",
    }
    for tensor in model.graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    problem = problem_for(tmp_path, model)
    changed, report = changes(problem)
    assert changed == {"w", names["folded"]}
    assert {w["name"]: w["reason"] for w in report["frozen"]}[names["l"]] == "Constant node"
    assert changes(problem, "--train", names["l"])[0] == changed | {names["l"]}


def test_a_buffer_learns_only_if_a_pattern_means_it(tmp_path):
    text = 'h = MatMul(x, "a.w")  y = Mul(h, "a.cos")'
    arrays = {"a.w": matrix(8, 8), "a.cos": np.cos(np.tile(ANGLES, 2))}
    problem = problem_for(tmp_path, parsed(text, **arrays))
    assert changes(problem, "--train", "a.*")[0] == {"a.w"}
    assert changes(problem, "--train", "*.cos")[0] == {"a.w", "a.cos"}


def two_blocks(naming):
    """Only the biases keep their names. The older exporter leaves out the list `stack`."""
    text, modules, arrays = "", {}, {}
    for i, (x, y) in enumerate([("x", "h"), ("h", "y")]):
        module, bias = f"net.stack.blocks.{i}.0", f"net.stack.blocks.{i}.0.bias"
        label = f'["/net/blocks.{i}/blocks.{i}.0/%s"]' if naming == "names" else f'["%s_{i}"]'
        text += f"{label % 'MatMul'} p{i} = MatMul({x}, val_{i}) "
        text += f'{label % "Add"} {y} = Add(p{i}, "{bias}") '
        modules |= {f"p{i}": module, y: module}
        arrays |= {f"val_{i}": matrix(8, 8), bias: gain() - 1}
    return parsed(text, scopes=modules if naming == "metadata" else None, **arrays)


@pytest.mark.parametrize("naming", ["names", "metadata"])
def test_a_pattern_means_the_module(tmp_path, naming):
    problem = problem_for(tmp_path, two_blocks(naming))
    second = {"val_1", "net.stack.blocks.1.0.bias"}
    assert changes(problem, "--freeze", "net.stack.blocks.0.*")[0] == second
    assert changes(problem, "--freeze", "*", "--train", "net.stack.blocks.1")[0] == second
    assert changes(problem, "--freeze", "*.bias")[0] == {"val_0", "val_1"}
    problem.fails("did you mean net.stack.blocks.0.0.weight?", "--freeze", "net.stack.block.0.0.wt")


def test_a_batch_norm_that_was_folded_does_not_claim_its_convolution(tmp_path):
    text = 'h = Conv(x, "conv.weight")  y = Mul(h, "last.bn.weight")'
    arrays = {"conv.weight": matrix(12, 12, 1), "last.bn.weight": gain()}
    problem = problem_for(tmp_path, parsed(text, scopes={"h": "bn", "y": "last.bn"}, **arrays))
    assert changes(problem, "--freeze", "*bn*")[0] == {"conv.weight"}


def test_the_run_starts_with_a_table(tmp_path):
    names = [f"layers.{i}.{part}.weight" for i in range(20) for part in ("up", "down")]
    text = " ".join(f'v{i + 1} = MatMul(v{i}, "{name}")' for i, name in enumerate(names))
    arrays = {name: f32(np.linalg.qr(matrix(8, 8))[0]) for name in names}
    problem = problem_for(tmp_path, parsed(f"v0 = Relu(x) {text} y = Relu(v40)", **arrays))
    lines = problem.train(*F32, "--freeze", "layers.?.*").stderr.splitlines()
    assert [line.split() for line in lines[1:6]] == [
        ["Module", "Trained", "Frozen", "Why"],
        ["layers.0-9.down", "640", "--freeze"],
        ["layers.0-9.up", "640", "--freeze"],
        ["layers.10-19.down", "640"],
        ["layers.10-19.up", "640"],
    ]
    assert lines[6] == "The loss reads the output 'y'"


def test_a_weight_without_a_gradient_is_a_warning(tmp_path):
    text = """a = MatMul(x, before)  r = Floor(a)  b = MatMul(x, dead)  q = Abs(b)  n = Neg(q)
              z = Relu(n)  s = Add(r, z)  y = MatMul(s, w)"""
    arrays = {name: matrix(8, 8) for name in ("before", "dead", "w")}
    problem = problem_for(tmp_path, parsed(text, **arrays))
    first, second = problem.train(*F32, "--steps", 5, "--quiet").stderr.splitlines()
    assert first.startswith("ampc: warning: no gradient of 'y' reaches 'before', which")
    assert second == "ampc: warning: no gradient but zeros reached 'dead' in 5 steps"
    assert not problem.train(*F32, "--steps", 5, "--quiet", "--freeze", "before,dead").stderr


def test_no_decay_spares_what_it_names(tmp_path):
    problem = problem_for(tmp_path, two_blocks("metadata"))
    flags = [*F32, *SGD, "--lr", 0.1, "--steps", 1]
    plain = problem.train(*flags).weights
    decayed = problem.train(*flags, "--weight-decay", 1, "--no-decay", "*.bias").weights
    for name, start in problem.start.items():
        decay = 0 if name.endswith("bias") else 0.1 * start
        np.testing.assert_allclose(decayed[name], plain[name] - decay, atol=1e-6)
    problem.fails("--no-decay norm matches no weight", "--no-decay", "norm")


def language_model():
    table, text = matrix(12, 8), "e = Gather(table, x)  h = Tanh(e) "
    ends = {"x": "int64[N,6]", "y": "float[N,6,12]"}
    folded = parsed(text + "y = MatMul(h, head)", **ends, table=table, head=table.T)
    return folded, parsed(text + "t = Transpose(table)  y = MatMul(h, t)", **ends, table=table)


def test_a_folded_tie_trains_as_it_did_before_folding(tmp_path):
    folded, unfolded = language_model()
    problem, flags = problem_for(tmp_path, folded), [*F32, "--steps", 3, "--lr", 0.1]
    want = Problem(tmp_path / "unfolded", unfolded, problem.data, "mse").train(*flags).weights
    outcome = problem.train(*flags)
    assert "'head' is the transpose of 'table'" in outcome.stderr
    assert relative_error(outcome.weights["table"], want["table"]) < 1e-5
    assert (outcome.weights["head"] == outcome.weights["table"].T).all()
    assert changes(problem, "--freeze", "*", "--train", "head")[0] == {"table", "head"}
    apart = problem.train(*flags, "--no-tie").weights
    assert relative_error(apart["head"], apart["table"].T) > 0.1


@pytest.mark.parametrize(
    "start, operands, modules, parameters",
    [
        ("noise", "ab", ("cell", "cell"), 1),  # a module that is called twice, folded twice
        ("noise", "ab", ("blocks.0", "blocks.1"), 2),  # copies that are stored apart
        ("noise", "aa", ("blocks.0", "blocks.1"), 2),  # copies that are stored once
        ("noise", "aa", ("encoder", "decoder"), 1),
        ("noise", "aa", (), 1),
        ("zeros", "aa", ("encoder", "decoder"), 2),
        ("zeros", "aa", ("cell", "cell"), 1),
        ("zeros", "aa", (), 2),
    ],
)
def test_the_modules_tell_whether_equal_weights_are_one(
    tmp_path, start, operands, modules, parameters
):
    w = matrix(8, 8) * np.float32(start == "noise")
    text = "p = MatMul(x, {})  t = Sigmoid(p)  y = MatMul(t, {})".format(*operands)
    model = parsed(
        text, scopes=dict(zip("py", modules, strict=False)), **dict.fromkeys(operands, w)
    )
    problem = problem_for(tmp_path, model)
    outcome = problem.train(*F32, "--steps", 2)
    first, _, second = (outcome.weights.get(n.input[-1]) for n in onnx.load(problem.out).graph.node)
    assert (first != w).any() and 2 - (first == second).all() == parameters
    if operands == "aa":
        assert len(changes(problem, "--no-untie")[1]["trained"]) == 1


def test_freezing_one_of_two_merged_weights_leaves_it_as_it_was(tmp_path):
    text = 'p = Add(x, "a.bias")  h = MatMul(p, w)  y = Add(h, "a.bias")'
    arrays = {"a.bias": np.zeros(8), "w": matrix(8, 8)}
    problem = problem_for(tmp_path, parsed(text, scopes={"p": "a", "y": "b"}, **arrays))
    weights = problem.train(*F32, "--freeze", "b").weights
    assert weights["a.bias"].all() and not weights["b.bias"].any()


@pytest.mark.parametrize("flags", [(), ("--lora", 2, "--train", "bias")])
def test_the_branches_of_a_merged_decoder_keep_one_weight(tmp_path, flags):
    branch = """{0} () => (float[N,6,12] y{0}) {{ e{0} = Gather(table, x)  h{0} = MatMul(e{0}, w)
                s{0} = Add(h{0}, bias)  y{0} = MatMul(s{0}, head) }}"""
    branches = f"then_branch={branch.format('a')}, else_branch={branch.format('b')}"
    table, x = matrix(12, 8), RANDOM.integers(0, 12, (4, 6))
    arrays = {"table": table, "head": table.T, "w": matrix(8, 8), "bias": np.zeros(8)}
    ends = "bool[1] use_cache_branch, int64[N,6]", "float[N,6,12]"
    model = parsed(f"y = If(use_cache_branch) <{branches}>", *ends, **arrays)
    problem = Problem(tmp_path, model, {"x": x, "labels": x}, "next-token")
    outcome = problem.train(
        *F32, "--steps", 3, "--lr", 0.1, "--validate", problem.data_path, *flags
    )
    for is_on in (False, True):
        feeds = {"x": x, "use_cache_branch": np.array([is_on])}
        shares = np.exp(Case(onnx.load(problem.out), feeds).onnxruntime()[0][:, :-1])
        hits = np.take_along_axis(shares / shares.sum(2, keepdims=True), x[:, 1:, None], 2)
        assert -np.log(hits).mean() == pytest.approx(outcome.steps[-1]["validation_loss"], 1e-4)


def test_a_checkpoint_of_version_1_goes_on_with_the_weights_that_it_trained(tmp_path):
    """The first release trained buffers, and tied nothing."""
    table = matrix(12, 8)
    text = "e = Gather(table, x)  h = Mul(e, cos)  y = MatMul(h, head)"
    arrays = {"table": table, "head": table.T, "cos": np.cos(np.tile(ANGLES[:6], 2))}
    problem = problem_for(tmp_path, parsed(text, "int64[N,6]", "float[N,6,12]", **arrays))
    as_then, path = [*F32, "--no-tie", "--train", "cos"], problem.checkpoint
    want = problem.train(*as_then, "--steps", 6).weights
    problem.train(*as_then, "--steps", 2, "--checkpoint", path)
    with safe_open(path, "numpy") as file:
        names, metadata = file.keys(), file.metadata()
        tensors = {name: file.get_tensor(name) for name in names if "history" not in name}
    settings = json.loads(metadata["settings"]) | {"rules": []}
    del metadata["history"], settings["no-tie"]
    save_file(tensors, path, metadata | {"version": "1", "settings": json.dumps(settings)})
    problem.fails("give the --freeze", *F32, "--resume", path, "--freeze", "head")
    for steps in (4, 6):  # the second reads what the first has written
        got = problem.train(*F32, "--steps", steps, "--resume", path, "--checkpoint", path).weights
    assert all((got[name] == want[name]).all() for name in arrays)
