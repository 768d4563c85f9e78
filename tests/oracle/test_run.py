"""`ampc run` and `ampc bench`: inputs, shapes, half types and reports."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support import (
    Graph,
    ampc,
    ampc_fails,
    assert_close,
    f32,
    i64,
    node,
    normal,
    relative_error,
)

rng = np.random.default_rng(0)
HALVES = [np.float16, ml_dtypes.bfloat16]


class Saved:
    """A model on disk, to run on .npz files."""

    def __init__(self, folder, case):
        self.model, _ = case.save(folder)
        self.data, self.out = folder / "in.npz", folder / "out.npz"

    def arguments(self, arrays):
        np.savez(self.data, **arrays)
        return "run", self.model, "--input", self.data, "-o", self.out

    def run(self, *flags, **arrays):
        self.done = ampc(*self.arguments(arrays), *flags)
        return list(np.load(self.out).values())

    def fails(self, words, **arrays):
        message = ampc_fails(words, *self.arguments(arrays))
        assert str(self.model) in message and not self.out.exists()


X, IDS, TABLE = normal(rng, 2, 4), i64([3, 0]), normal(rng, 5, 4)


@pytest.fixture
def lookup(tmp_path):
    g = Graph()
    x, ids = g.input(X, "pixels", ["N", 4]), g.input(IDS, "ids", ["N"])
    rows = g.Gather(g.const(TABLE, "table"), ids, name="embed")
    return Saved(tmp_path, g.case(g.Add(x, rows, outputs=["y"])))


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"pixels": X}, "input 'ids': it is missing; expected int64 [N]"),
        ({"pixel": X, "ids": IDS}, "no input 'pixel'; did you mean 'pixels'?"),
        ({"something_else": X}, "takes 'pixels', 'ids'"),
        ({"pixels": X[0], "ids": IDS}, "rank 2 with shape [N, 4], but got rank 1 with shape [4]"),
        ({"pixels": X[:, :3], "ids": IDS}, "'pixels': expected shape [N, 4], but got [2, 3]"),
        ({"pixels": X, "ids": i64([0, 1, 2])}, "'N' is 2 in input 'pixels' but 3 in input 'ids'"),
        ({"pixels": X, "ids": f32(IDS)}, "'ids': expected int64, but got fp32"),
        ({"pixels": np.full((2, 4), 1e300), "ids": IDS}, "1e+300, which is too large for fp32"),
        ({"pixels": X, "ids": i64([0, 5])}, "node 'embed' (Gather): index 5"),
    ],
)
def test_bad_input_is_named(lookup, arrays, words):
    lookup.fails(words, **arrays)


def test_a_weight_cannot_be_fed(lookup):
    lookup.run(pixels=X, ids=IDS, table=TABLE)
    assert "the array 'table' is not used" in lookup.done.stderr


def test_a_size_name_that_is_reused_loosely_gets_a_note(lookup):
    assert_close(lookup.run(pixels=X, ids=IDS[:1]), [X + TABLE[IDS[:1]]])
    assert "'N' is 2 in input 'pixels' but 1 in input 'ids'" in lookup.done.stderr


def test_numpy_default_types_are_converted_with_a_note(lookup):
    arrays = {"pixels": X.astype(np.float64), "ids": IDS.astype(np.int32)}
    assert_close(lookup.run(**arrays), [X + TABLE[IDS]])
    assert "'pixels' is converted from fp64 to fp32" in lookup.done.stderr
    assert "'ids' is converted from int32 to int64" in lookup.done.stderr
    lookup.run("--quiet", **arrays)
    assert lookup.done.stderr + lookup.done.stdout == ""


def test_fp32_is_taken_for_a_half_input(tmp_path):
    g = Graph()
    saved = Saved(tmp_path, g.case(g.Neg(g.input(np.float16([0, 0]), "x"))))
    saved.fails("70000, which is too large for fp16", x=f32([1, 70000]))
    assert_close(saved.run(x=f32([0.1, np.inf])), [np.float16([-0.1, -np.inf])])


def with_default(folder, size):
    g = Graph()
    g.const(np.ones(size, np.float32), g.input(np.ones(size, np.float32), "bias"))
    return Saved(folder, g.case(g.Add(g.input(f32([1]), "x"), g.Neg("bias"))))


def test_a_small_default_can_be_overridden(tmp_path):
    saved = with_default(tmp_path, 2)
    assert_close(saved.run(x=f32([5])), [f32([4, 4])])
    assert_close(saved.run(x=f32([5]), bias=f32([2, 3])), [f32([3, 2])])


def test_weights_listed_as_inputs_are_constant(tmp_path):
    saved = with_default(tmp_path, (16, 16))
    saved.fails("cannot be fed", x=f32([5]), bias=np.ones((16, 16), np.float32))
    assert_close(saved.run(x=f32([5])), [np.full((16, 16), 4, np.float32)])


def test_the_input_is_not_overwritten(lookup):
    np.savez(lookup.data, pixels=X, ids=IDS)
    ampc_fails(
        "is the input", "run", lookup.model, "--input", lookup.data, "-o", lookup.data, status=2
    )


def test_a_model_without_inputs():
    g = Graph()
    assert_close(g.case(g.Neg(f32([1, 2]))).run(), [f32([-1, -2])])


def test_outputs_may_be_inputs_constants_views_and_repeats():
    g = Graph()
    x = g.input(X)
    y = g.Neg(x)
    case = g.case(x, g.const(TABLE), g.Flatten(x, axis=0), y, g.Identity(y), g.Abs(y))
    assert_close(case.run(), [X, TABLE, X.reshape(1, 8), -X, -X, abs(X)])


def test_all_that_is_missing_is_named_at_once():
    g = Graph()
    x = g.input(X)
    custom = [g.Warp(x, domain="com.example") for _ in range(2)]
    narrow = g.IsNaN(g.Cast(x, to=TensorProto.FLOAT8E5M2))
    words = g.StringConcat(*[g.Cast(x, to=TensorProto.STRING)] * 2)
    message = g.case(*custom, narrow, words, infer=False).fails("does not support")
    for missing in ("Warp of domain 'com.example'", "IsNaN on float8e5m2", "operator StringConcat"):
        assert message.count(missing) == 1


def test_a_dead_node_need_not_be_supported():
    g = Graph()
    x = g.input(X)
    g.Warp(x, domain="com.example")
    assert_close(g.case(g.Neg(x)).run(), [-X])


def shape_arithmetic():
    g = Graph()
    x = g.input(normal(rng, 1, 1, 8), "x", ["batch", "length", 8])
    length = g.Gather(g.Shape(x), 1)
    heads = g.Reshape(g.MatMul(x, normal(rng, 8, 8)), g.Concat(g.Shape(x, end=2), [2, 4], axis=0))
    positions = g.Unsqueeze(g.Cast(g.Range(0, length, 1), to=TensorProto.FLOAT), [1, 2])
    return g.case(g.Softmax(g.Mul(heads, positions)), g.Size(heads))


def test_each_sample_gets_an_output_as_plans_come_and_go(tmp_path):
    case = shape_arithmetic()
    model, _ = case.save(tmp_path)
    (tmp_path / "samples").mkdir()
    lengths = [*range(1, 21), 1, 20, 1500, 2]
    samples = [normal(rng, 1 + n % 3, n, 8) / n for n in lengths]
    for i, x in enumerate(samples):
        np.savez(tmp_path / "samples" / f"{i}.npz", x=x)
    arguments = "run", model, "--input", tmp_path / "samples", "-o"
    report = json.loads(ampc(*arguments, tmp_path / "out", "--json").stdout)
    assert [s["outputs"][0]["shape"][1] for s in report["samples"]] == lengths
    for i, x in enumerate(samples):
        case.feeds = {"x": x}
        assert_close(list(np.load(tmp_path / "out" / f"{i}.npz").values()), case.onnxruntime())
    ampc_fails("must name a folder", *arguments, tmp_path / "out.npz", status=2)
    np.savez(tmp_path / "samples" / "5.npz", x=X)
    assert "5.npz" in ampc_fails("expected rank 3", *arguments, tmp_path / "out")


def test_shapes_that_depend_on_data(tmp_path):
    g = Graph()
    x = g.input(normal(rng, 9, 16), "x")
    chosen = g.Squeeze(g.NonZero(g.Greater(g.Gather(x, 0, axis=1), 0.0)), [0])
    rows = g.MatMul(g.Gather(x, chosen), normal(rng, 16, 80))
    case = g.case(g.Reshape(g.Relu(rows), g.Concat(g.Shape(chosen), [8, 10], axis=0)))
    model, _ = case.save(tmp_path)
    counts = [3, 0, 9, 1, 2, 4, 5, 3]
    samples = [abs(normal(rng, 9, 16)) * f32(np.arange(9) < n)[:, None] for n in counts]
    for i, sample in enumerate(samples):
        (tmp_path / "samples" / str(i)).mkdir(parents=True)
        np.save(tmp_path / "samples" / str(i) / "x.npy", sample)
    ampc("run", model, "--input", tmp_path / "samples", "-o", tmp_path / "out")
    for i, sample in enumerate(samples):
        case.feeds = {"x": sample}
        got = onnx.numpy_helper.to_array(
            onnx.load_tensor(tmp_path / "out" / str(i) / "output_0.pb")
        )
        assert len(got) == counts[i]
        assert_close(got, case.onnxruntime()[0])


def test_an_impossible_size_is_an_error():
    node("ConstantOfShape", i64([1 << 40, 1 << 40])).fails("too large")


def test_strict_overflows_where_plain_need_not():
    g = Graph()
    x = g.input(np.float16([300, 3]))
    case = g.case(g.Sqrt(g.Transpose(g.Mul(x, x))))
    assert_close(case.check("strict", flags=["--strict"]), [np.float16([np.inf, 3])])
    assert_close(case.run(), [np.float16([300, 3])])


def test_strict_rounds_between_constants_too():
    g = Graph()
    lost = g.Sub(g.Add(np.float16([2048]), np.float16([1])), np.float16([2048]))
    case = g.case(g.Add(g.input(np.float16([0])), lost))
    assert_close(case.run("--strict"), [np.float16([0])])
    assert_close(case.run(), [np.float16([1])])


def network():
    """Embedding, convolution, and a matrix product with the embedding's own weights."""
    numbers = np.random.default_rng(1)
    g = Graph()
    table = g.const(normal(numbers, 50, 32))
    x = g.Transpose(g.Gather(table, g.input(numbers.integers(0, 50, (2, 12)))), perm=[0, 2, 1])
    y = g.Relu(g.Conv(x, normal(numbers, 32, 32, 3) / 10, normal(numbers, 32), pads=[1, 1]))
    z = g.MatMul(g.Transpose(g.Add(x, y), perm=[0, 2, 1]), g.Transpose(table))
    return g.case(g.Gemm(g.Reshape(z, [24, 50]), normal(numbers, 40, 50), transB=1))


@pytest.mark.parametrize(
    ("policy", "epsilon"),
    [
        (["--dtype", "fp16"], 2**-11),
        (["--dtype", "bf16"], 2**-8),
        (["--policy", "p=f16,c=f32"], 2**-11),
        (["--policy", "p=f32,c=f16"], 2**-11),
    ],
)
def test_a_policy_runs_as_the_converted_model_does(policy, epsilon):
    case = network()
    mixed = case.converted(*policy)
    (exact,), (oracle,) = case.onnxruntime(), mixed.strict()
    (strict,), (plain,) = mixed.run("--strict"), mixed.run()
    assert relative_error(strict, oracle) < epsilon / 4 < relative_error(strict, exact)
    assert relative_error(plain, exact) <= 1.001 * relative_error(oracle, exact)
    np.testing.assert_array_equal(case.run(*policy, "--strict")[0], strict)
    np.testing.assert_array_equal(case.run(*policy)[0], plain)


def random_half_graph(numbers, dtype):
    """Exactly rounded operators on values of all magnitudes, so results must match bit for bit."""
    g = Graph()
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def array():
        return (normal(numbers, 6, 6) * 10.0 ** numbers.integers(-3, 4, (6, 6))).astype(dtype)

    values = [g.input(array()), g.input(array()), g.const(array())]
    makers = [
        g.Add,
        g.Mul,
        g.Sub,
        lambda a, _: g.Transpose(a),
        lambda a, _: g.Reshape(g.Flatten(a, axis=0), g.Shape(a)),
        lambda a, b: g.Where(g.Less(a, b), a, b),
        lambda a, b: g.Slice(g.Concat(a, b, axis=0), [3], [9]),
        lambda a, b: g.CastLike(g.Mul(g.Cast(a, to=TensorProto.FLOAT), 0.3), b),
        lambda a, _: g.Cast(g.Cast(a, to=TensorProto.DOUBLE), to=code),
    ]
    for _ in range(25):
        make = makers[numbers.integers(len(makers))]
        values.append(make(*map(str, numbers.choice(values[-6:], 2))))
    return g.case(*values[-2:], values[12])


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("seed", range(8))
def test_strict_matches_the_oracle_exactly(seed, dtype):
    case = random_half_graph(np.random.default_rng(seed), dtype)
    case.check("strict", flags=["--strict"], rtol=0, atol=0)
    assert [y.dtype for y in case.run()] == [dtype] * 3


def test_bench_reports_times_and_kernels(tmp_path):
    model, _ = shape_arithmetic().save(tmp_path)
    done = ampc("bench", model, "--runs", 7, "--profile", "--json", "--threads", 1)
    assert "synthetic: x [1, 64, 8]" in done.stderr
    report = json.loads(done.stdout)
    assert report["runs"] == 7 and report["synthetic_inputs"]
    assert 0 < report["best_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert report["load_ms"] > 0 and report["peak_memory_bytes"] > 1e6
    assert {entry["calls"] for entry in report["profile"]} == {7}
    kernels = {entry["op"]: entry["kernel"] for entry in report["profile"]}
    assert kernels["Reshape"] == "view"
    assert {kernels[op] for op in ("Shape", "Concat", "Range", "Size")} == {"planned"}


def test_bench_on_given_data(lookup):
    np.savez(lookup.data, pixels=X, ids=IDS)
    done = ampc("bench", lookup.model, "--input", lookup.data, "--profile", "--dtype", "fp16")
    assert done.stderr == ""
    for words in ("embed", "median", "p99", "peak memory"):
        assert words in done.stdout


@pytest.mark.parametrize("runs", ["0", "-1", "3x", "99999999999999999999"])
def test_bench_refuses_a_bad_count(lookup, runs):
    ampc_fails("--runs", "bench", lookup.model, "--runs", runs, status=2)
