"""An embedding that the exporter stored again for the last layer."""

import numpy as np
import pytest

from conversion import all_nodes, check_conversion
from support import IS_SANITIZED, Graph, ampc, assert_close, i64, normal, peak_megabytes

WORDS, WIDTH = 96, 32


def language_model(rng, copy=lambda table: table.T, words=WORDS, width=WIDTH, in_branch=False):
    g = Graph(17)
    table = normal(rng, words, width) / 4
    head = g.const(np.ascontiguousarray(copy(table.copy())), "head")
    x = g.Tanh(g.Gather(g.const(table, "table"), g.input(i64([3, 1, 4]), "ids")))
    if copy(table.copy()).shape == table.shape:
        return g.case(g.Gemm(x, head, transB=1))
    if not in_branch:
        return g.case(g.MatMul(x, head))
    then, otherwise = g.child(), g.child()
    branches = then.body(then.MatMul(x, head)), otherwise.body(otherwise.MatMul(g.Neg(x), head))
    return g.case(g.If(g.input(np.array(True)), then_branch=branches[0], else_branch=branches[1]))


def stored(model):
    return [tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2]


@pytest.mark.parametrize("in_branch", [False, True])
@pytest.mark.parametrize(("target", "op"), [("portable", "Transpose"), ("onnxruntime", "Gemm")])
def test_a_transposed_copy_is_stored_once(rng, tmp_path, target, op, in_branch):
    case = language_model(rng, in_branch=in_branch)
    mixed = check_conversion(case, "fp16", "--target", target)
    assert stored(mixed.model) == ["table"] and op in [n.op_type for n in all_nodes(mixed.model)]
    assert_close(mixed.run("--strict"), mixed.strict(), 2e-3, 1e-3)
    model, data = case.save(tmp_path)
    plan = tmp_path / "plan.json"
    done = ampc(
        "convert", model, "-o", tmp_path / "mixed.onnx", "--target", target, "--save-plan", plan
    )
    assert case.converted("--plan", plan).model == mixed.model
    assert f"tied     {WORDS * WIDTH:,} weights" in done.stdout
    ampc("check", model, tmp_path / "mixed.onnx", "--input", data)


def test_a_plain_copy_is_stored_once(rng):
    assert stored(check_conversion(language_model(rng, lambda table: table)).model) == ["table"]


@pytest.mark.parametrize("words", [WORDS, 40_000])
def test_one_other_element_keeps_both(rng, words):
    def almost(table):
        table[-2, 5] += 1
        return table.T

    mixed = language_model(rng, almost, words).converted("--no-probe")
    assert stored(mixed.model) == ["head", "table"]


def test_copies_in_different_precisions_both_stay(rng):
    assert stored(language_model(rng).converted("--deny", "MatMul").model) == ["head", "table"]


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizers keep freed memory")
def test_the_runtime_holds_it_once(rng, tmp_path):
    def peak(model, *flags):
        return peak_megabytes(
            "run", model, "--input", data, "-o", tmp_path / "out", "--quiet", *flags
        )

    small, data = language_model(rng).save(tmp_path / "small")
    large, _ = language_model(rng, words=1 << 14, width=1024).save(tmp_path / "large")
    most = peak(small) + 32 * 1.6  # the table takes 32 MB in half
    assert peak(large, "--dtype", "fp16") < most
    for target in "portable", "onnxruntime":
        ampc("convert", large, "-o", tmp_path / "mixed.onnx", "--no-probe", "--target", target)
        assert peak(tmp_path / "mixed.onnx") < most
