"""convert --calibrate: ranges, the search, held-out samples and bad data."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import faults
from conversion import BOUND, HALF_TYPE, all_nodes, stored_types
from faults import Files, layers
from support import IS_SANITIZED, ROOT, ampc, ampc_fails, f32, i64, peak_megabytes
from test_convert_traps import ROWS, WIDTH, Net


def promoted(files, *flags):
    """The nodes that measurement rescaled or moved to fp32, with their reasons."""
    plan = ampc("explain", files.model, "--calibrate", files.data, "--json", *flags).stdout
    measured = ("large-values", "small-values", "output-error")
    nodes = json.loads(plan)["nodes"]
    rescales = {n["name"]: "rescale" for n in nodes if "rescale" in n}
    return rescales | {n["name"]: n["reason"] for n in nodes if n["reason"] in measured}


def require_safe_weights_in_half(files, dtype="fp16"):
    onnx.checker.check_model(files.mixed, full_check=True)
    stored = stored_types(onnx.load(files.mixed))
    assert {stored[name] for name in stored_types(files.case.model) if "safe" in name} == {
        HALF_TYPE[dtype]
    }


def rescaled(case, scales):
    return [{name: f32(x * scale) for name, x in case.feeds.items()} for scale in scales]


@pytest.mark.parametrize("build", [*faults.OVERFLOWS, faults.a_tensor_underflows])
def test_ranges_mend_what_only_data_shows(build, tmp_path):
    files = Files(build(), tmp_path)
    files.convert_blind()
    assert not files.error() <= 1e-2
    accuracy = files.calibrate()["accuracy"]
    assert files.error() == pytest.approx(accuracy["error"], rel=0.2)
    assert accuracy["error"] <= accuracy["tolerance"] == 1e-2
    assert accuracy["promoted_nodes"] == 0 and accuracy["held_out"] is None
    is_product = (
        next(n for n in all_nodes(files.case.model) if n.name == "culprit").op_type != "Mul"
    )
    assert promoted(files)["culprit"].endswith("rescale" if is_product else "-values")
    require_safe_weights_in_half(files)


def test_bf16_has_its_own_range_and_tolerance(tmp_path):
    files = Files(faults.a_product_overflows(), tmp_path)
    assert files.calibrate("--dtype", "bf16")["accuracy"]["tolerance"] == BOUND["bf16"]
    assert files.error() <= BOUND["bf16"]
    assert promoted(files, "--dtype", "bf16") == {}


def test_there_is_headroom_for_unseen_data(tmp_path):
    files = Files(faults.a_product_overflows(scale=90), tmp_path)
    larger = rescaled(files.case, [1.8])[0]
    files.convert_blind()
    assert files.error() <= 1e-2 and not files.error(larger) <= 1e-2
    files.calibrate()
    assert files.error(larger) <= 1e-2


def test_every_sample_counts_for_the_ranges(tmp_path):
    files = Files(faults.a_product_overflows(), tmp_path)
    files.use_samples(rescaled(files.case, [0.01] * 11 + [1]))
    assert promoted(files)["culprit"] == "large-values"


def test_a_healthy_model_converts_as_without_data(tmp_path):
    model, plain, measured = ROOT / "models/digits.onnx", tmp_path / "a", tmp_path / "b"
    assert "unmeasured" in ampc("convert", model, "-o", plain, "--no-probe").stdout
    summary = ampc("convert", model, "-o", measured, "--calibrate", model.with_suffix(".npz"))
    assert "Within the tolerance of 0.01" in summary.stdout
    assert plain.read_bytes() == measured.read_bytes()


@pytest.mark.parametrize("depth", [6, 30])
def test_the_search_promotes_the_few_at_fault_and_keeps_their_weights_half(depth, tmp_path):
    files = Files(faults.a_difference_cancels(depth), tmp_path)
    accuracy = files.calibrate()["accuracy"]
    assert accuracy["error_before_search"] > 1e-2 >= files.error()
    assert accuracy["trials"] < 100
    assert {"culprit", "twin"} <= set(promoted(files)) <= {"culprit", "twin", "shift", "difference"}
    require_safe_weights_in_half(files)


def test_a_weight_is_promoted_only_if_its_own_rounding_matters(tmp_path):
    files = Files(faults.a_weight_cancels(), tmp_path)
    assert files.calibrate()["accuracy"]["promoted_weights"] == 1
    assert files.error() <= 1e-2
    assert stored_types(onnx.load(files.mixed))["delicate"] == TensorProto.FLOAT
    require_safe_weights_in_half(files)


def test_a_tighter_tolerance_costs_more(tmp_path):
    g = Net()
    files = Files(g.finish(layers(g, g.rows(), 12)), tmp_path)
    plain = files.calibrate()["accuracy"]["error"]
    halves = []
    for tolerance in (plain, plain / 2, plain / 4, 1e-7):
        summary = files.calibrate("--tolerance", tolerance)
        assert files.error() <= max(tolerance, 1e-5)  # two fp32 runtimes differ by that
        halves.append(summary["weight_elements"]["half"] + summary["nodes"]["half"])
    assert halves == sorted(set(halves), reverse=True) and halves[-1] == 0 < halves[-2]


def test_integers_must_be_equal(tmp_path):
    g = Net()
    scores = g.dense(g.input(g.normal(4000, WIDTH)))
    files = Files(g.finish(g.ArgMax(scores, axis=1), g.dense(g.rows())), tmp_path)
    files.convert_blind()
    assert files.check(status=3)["outputs"][0]["unequal_samples"] == 1
    assert files.calibrate()["weight_elements"]["half"] == WIDTH * WIDTH
    assert files.error() <= 1e-2


def test_a_loop_that_half_would_never_end_is_mended(tmp_path):
    g = Net()
    inner, one = g.child(), g.const(np.eye(1, dtype="f4"))
    counted = inner.Add(inner.MatMul("n", one), 1.0)
    go_on = inner.Squeeze(inner.Less(counted, 2100.0))
    header = [faults.typed("step", TensorProto.INT64, []), faults.typed("go", TensorProto.BOOL, [])]
    number = [faults.typed(name, dims=[1, 1]) for name in ("n", counted)]
    results = [faults.typed(go_on, TensorProto.BOOL, []), number[1]]
    steps = faults.body(inner, [*header, number[0]], results)
    files = Files(
        g.finish(g.Loop(None, np.array(True), g.input(f32([[2040]])), body=steps)), tmp_path
    )
    files.convert_blind("--allow", "MatMul")
    assert "far longer" in files.check(status=3)["failure"]
    files.calibrate()
    assert files.error() == 0


def test_random_numbers_are_the_same_in_both_models(tmp_path):
    g = Net()
    x = g.dense(g.rows())
    files = Files(g.finish(g.dense(g.Add(x, g.RandomNormalLike(x)))), tmp_path)
    accuracy = files.calibrate()["accuracy"]
    assert accuracy["error"] < 1e-3 and accuracy["promoted_nodes"] == 0


@pytest.mark.parametrize("build", [faults.a_weight_cancels, faults.a_branch_overflows])
def test_a_saved_plan_keeps_the_measurements(build, tmp_path):
    files, plan, again = Files(build(), tmp_path), tmp_path / "plan.json", tmp_path / "again.json"
    files.calibrate("--save-plan", plan)
    calibrated = files.mixed.read_bytes()
    assert '"output-error"' in plan.read_text() or '"large-values"' in plan.read_text()
    files.convert_blind("--plan", plan, "--save-plan", again)
    assert files.mixed.read_bytes() == calibrated and again.read_text() == plan.read_text()
    files.calibrate("--threads", 1)
    assert files.mixed.read_bytes() == calibrated


def test_a_quarter_of_the_samples_is_held_out(tmp_path):
    files = Files(faults.a_difference_cancels(), tmp_path)
    samples = rescaled(files.case, np.linspace(0.8, 1.2, 8))
    files.use_samples(samples)
    accuracy = files.calibrate()["accuracy"]
    assert (accuracy["samples"], accuracy["held_out"]["samples"]) == (6, 2)
    oracle = max(files.error(samples[3]), files.error(samples[7]))
    assert accuracy["held_out"]["error"] == pytest.approx(oracle, rel=0.2)


def test_held_out_samples_that_miss_join_the_search(tmp_path):
    files = Files(faults.a_difference_cancels(), tmp_path)
    x, offset = files.case.feeds.items()
    files.use_samples([dict([x, (offset[0], offset[1] * scale)]) for scale in (0, 0, 0, 1)])
    done = ampc("convert", files.model, "-o", files.mixed, "--calibrate", files.data, "--json")
    accuracy = json.loads(done.stdout)["accuracy"]
    assert "held-out samples missed" in done.stderr
    assert accuracy["samples"] == 4 and accuracy["held_out"] is None
    assert files.error() <= 1e-2


def test_a_length_that_tips_over_is_set_aside_only_in_a_minority(tmp_path):
    g = Net()
    column = g.normal(WIDTH, WIDTH, scale=0.01)
    column[:, 0] = np.eye(WIDTH)[0]
    length = g.Ceil(g.ReduceMax(g.MatMul(g.input(np.full((1, WIDTH), 500.01, "f4"), "n"), column)))
    length = g.Cast(g.Reshape(length, [1]), to=TensorProto.INT64)
    files = Files(g.finish(g.Expand(g.ReduceMax(g.dense(g.rows()), keepdims=0), length)), tmp_path)
    files.convert_blind()
    assert files.check(status=3)["outputs"][0]["reshaped_samples"] == 1
    assert files.calibrate()["accuracy"]["set_aside"] == 0 and files.error() <= 1e-2
    tie = files.case.feeds
    files.use_samples([tie, {**tie, "n": tie["n"] + 0.5}, {**tie, "n": tie["n"] + 1.5}])
    accuracy = files.calibrate()["accuracy"]
    assert (accuracy["set_aside"], accuracy["promoted_nodes"]) == (1, 0)
    assert files.check(status=0)["set_aside"] == 1


@pytest.mark.parametrize(
    ("flags", "blamed"),
    [
        (["--allow", "node:culprit", "--allow", "Tanh"], "--allow node:culprit"),
        (["--half-inputs", "*", "--allow", "Tanh"], "--half-inputs"),
    ],
)
def test_the_rule_that_makes_the_tolerance_unreachable_is_named(flags, blamed, tmp_path):
    g = Net()
    x = g.input(g.uniform(1e5, 1e6, ROWS, WIDTH))
    x = g.Mul(g.Neg(x, name="culprit"), 1e-6)
    files = Files(g.finish(layers(g, x, 2)), tmp_path)
    files.mixed.write_text("the old output")
    others = ["--save-plan", tmp_path / "plan", "--report", tmp_path / "page"]
    arguments = ["convert", files.model, "-o", files.mixed, "--calibrate", files.data, *others]
    message = ampc_fails(f"under {blamed}:", *arguments, *flags, status=3)
    assert "Tanh" not in message and files.mixed.read_text() == "the old output"
    assert not (tmp_path / "plan").exists() and not (tmp_path / "page").exists()


def test_a_replayed_plan_is_verified_and_not_changed(tmp_path):
    files, plan = Files(faults.a_product_overflows(), tmp_path), tmp_path / "plan.json"
    files.convert_blind("--save-plan", plan)
    arguments = ["explain", files.model, "--plan", plan, "--calibrate", files.data]
    ampc_fails("under --plan:", *arguments, status=3)


@pytest.mark.skipif(IS_SANITIZED, reason="freed memory is quarantined")
def test_memory_does_not_grow_with_the_samples(tmp_path):
    g = Net()
    files = Files(g.finish(g.dense(g.input(g.normal(4096, WIDTH)))), tmp_path)
    peaks = []
    for count in (10, 100):  # half a megabyte each, and as much again for the result
        files.use_samples([files.case.feeds] * count)
        flags = ["--calibrate", files.data, "--quiet"]
        peaks.append(peak_megabytes("convert", files.model, "-o", files.mixed, *flags))
        files.mixed.unlink()
    assert peaks[1] < peaks[0] + 8


def test_bad_data_is_named_by_sample_and_input(tmp_path):
    g = Net()
    x = g.input(g.uniform(1, 2, ROWS, WIDTH), "x")
    other = g.input(g.normal(ROWS, WIDTH), "other")
    files = Files(g.finish(g.dense(g.Add(g.Log(x, name="log"), other))), tmp_path)
    good = files.case.feeds
    files.use_samples([good, good])
    for bad, words in [
        (good["x"][:, :5], "1.npz: input 'x': expected shape [8, 32], but got [8, 5]"),
        (i64(good["x"]), "1.npz: input 'x': expected fp32, but got int64"),
        (good["x"] * np.nan, "1.npz: input 'x' holds NaN"),
        (
            -good["x"],
            "NaN in fp32 already; the first is made by node 'log' (Log), from input 'x'\n",
        ),
    ]:
        np.savez(files.data / "1.npz", **{**good, "x": bad})
        ampc_fails(words, "convert", files.model, "-o", files.mixed, "--calibrate", files.data)
    assert not files.mixed.exists()


def test_a_model_that_cannot_run_gets_advice(tmp_path):
    g = Net()
    case = g.case(g.Twirl(g.dense(g.rows()), domain="com.example"), infer=False)
    files = Files(case, tmp_path)
    message = ampc_fails("Twirl", "explain", files.model, "--calibrate", files.data)
    assert "without data" in message


@pytest.mark.parametrize("flags", [["0.01"], *([t, "--calibrate", "x"] for t in ("0", "-1", "1%"))])
def test_a_tolerance_needs_data_and_a_number(flags):
    ampc_fails("tolerance", "explain", ROOT / "models/digits.onnx", "--tolerance", *flags, status=2)


def test_each_sample_gets_what_it_needs(tmp_path):
    """One needs fp32 arithmetic, and the other one fp32 weight."""
    g = Net()
    exact = g.const(f32(g.normal(WIDTH, WIDTH, scale=0.2).astype(np.float16)), "safe_exact")
    offset, x = g.input(g.normal(ROWS, WIDTH, scale=900), "offset"), layers(g, g.rows(), 4)
    x = g.Sub(g.MatMul(g.Add(x, offset), exact), g.MatMul(offset, exact))
    half = g.normal(WIDTH, WIDTH, scale=40)
    weight = g.const(np.vstack([half, -half + g.normal(WIDTH, WIDTH, scale=0.01)]), "delicate")
    other = g.input(np.zeros((ROWS, WIDTH), "f4"), "other")
    x = g.Add(x, g.MatMul(g.Concat(other, other, axis=1), weight))
    files = Files(g.finish(g.dense(x)), tmp_path)
    first = files.case.feeds
    second = {**first, "offset": first["other"], "other": g.normal(ROWS, WIDTH, scale=0.2)}
    files.use_samples([first, second])
    assert files.calibrate()["accuracy"]["promoted_weights"] == 1
    assert files.error(first) <= 1e-2 and files.error(second) <= 1e-2
    require_safe_weights_in_half(files)
