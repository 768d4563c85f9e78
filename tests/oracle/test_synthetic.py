"""The inputs that bench and check make up: their sizes agree as exporters' names say they must."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support import AMPC, IS_SANITIZED, ROOT, Graph, ampc, ampc_fails, f32, normal

WIDTH = 8
OPTIMUM = "sequence_length", "past_sequence_length"


def declared(g, name, dims, element=TensorProto.FLOAT):
    return g.input(None, name, kind=helper.make_tensor_type_proto(element, dims))


def save(g, folder, *outputs):
    onnx.save(g.case(*outputs).model, folder / "model.onnx")
    return folder / "model.onnx"


def shapes(model, *flags):
    report = json.loads(ampc("bench", model, "--runs", 1, "--json", *flags).stdout)
    return {tensor["name"]: tensor["shape"] for tensor in report["inputs"]}


def passing_on(folder, *sizes):
    g = Graph()
    inputs = [declared(g, f"x{i}", [1, size]) for i, size in enumerate(sizes)]
    return save(g, folder, *map(g.Relu, inputs))


def lengths(model, *flags):
    return [shape[1] for shape in shapes(model, *flags).values()]


def test_formulas_are_evaluated(tmp_path):
    formulas = {
        "s0 + s1": 31,
        "2*s0": 20,
        "(s1//2) + 1": 11,
        "Max(1, s0, s1 - 4)": 17,
        "Min(s0,s1)": 10,
        "s0*s1 - 2*(s0 + 1)": 188,
        "-s0 + s1": 11,
        "s0**2": 100,
        "s1 % 4": 1,
        "Mod(-s0, 8)": 6,
        "(((s1 - 1)//2)) + 1": 11,
        "floor(s0/3 - 1/3) + 1": 4,
        "ceiling(s1/2)": 11,
        "TruncToInt(1.5*ToFloat(s1))": 31,
        "s1-s0": 11,
        "s0 / 2": 5,
    }
    model = passing_on(tmp_path, *formulas, "s0", "s1")
    assert lengths(model, "--shape", "s0=10", "--shape", "s1=21") == [*formulas.values(), 10, 21]


def test_other_text_is_a_name(tmp_path):
    names = (
        "batch-size",
        "batch size",
        "N/A",
        "dim-1",
        "-1",
        "3",
        "n (frames)",
        "a +",
        "(" * 600 + "a",
    )
    assert lengths(passing_on(tmp_path, *names, "batch")) == [64] * 10


@pytest.mark.parametrize(
    ("sizes", "given", "want"),
    [
        (["2*n", "n"], "x0=1x10", [10, 5]),
        (["a + b", "a", "b"], "x0 = 1 x 10, a = 3", [10, 3, 7]),
        (["a + b", "a", "b"], "a + b=10", [10, 9, 1]),
        (["Max(1, n)", "n"], "Max(1, n)=5", [5, 5]),
        (["2*n + 1"], "n=3", [7]),
        (["n - 100", "n"], None, [64, 164]),
        (["n/3", "n"], None, [64, 192]),
    ],
)
def test_formulas_are_solved_for_their_names(tmp_path, sizes, given, want):
    assert lengths(passing_on(tmp_path, *sizes), *(["--shape", given] if given else [])) == want


@pytest.mark.parametrize("formula", ["n - 9", "n/3", "n//0", "n**99"])
def test_an_impossible_size_is_named(tmp_path, formula):
    model = passing_on(tmp_path, formula, "n")
    ampc_fails(f"({formula}) cannot have", "bench", model, "--shape", "n=4")


def attend(g, x, keys, mask):
    scores = g.MatMul(x, g.Transpose(keys, perm=[0, 2, 1]))
    kept = g.Cast(g.Unsqueeze(mask, [1]), to=TensorProto.BOOL)
    return g.MatMul(g.Softmax(g.Where(kept, scores, -1e4)), keys)


def decoder(folder, rng, new, past, total, cache="past_key", mask_batch="batch", is_merged=False):
    g = Graph(17)
    x = g.Gather(normal(rng, 4, WIDTH), declared(g, "input_ids", ["batch", new], TensorProto.INT64))
    mask = declared(g, "attention_mask", [mask_batch, total], TensorProto.INT64)
    cache = declared(g, cache, ["batch", past, WIDTH])
    if not is_merged:
        keys = g.Concat(cache, x, axis=1)
        return save(g, folder, attend(g, x, keys, mask), keys)
    later, first = g.child(), g.child()
    # Each branch fails where it does not belong: on an empty cache, or on the mask's length.
    keys = later.Add(later.Concat(cache, x, axis=1), later.Gather(cache, [0], axis=1))
    branches = {"then_branch": later.body(keys), "else_branch": first.body(first.Identity(x))}
    keys = g.If(declared(g, "use_cache_branch", [1], TensorProto.BOOL), **branches)
    return save(g, folder, attend(g, x, keys, mask), keys)


@pytest.mark.parametrize(
    ("names", "usual"),
    [
        ((*OPTIMUM, "past_sequence_length + sequence_length"), [64, 128, 64]),
        ((*OPTIMUM, "past_sequence_length + 1"), [1, 65, 64]),
        ((*OPTIMUM, "total_sequence_length"), [64, 128, 64]),
        (("s1", "s2", "s1 + s2"), [64, 128, 64]),
        (("s1", "s2", "s3", "past_key", "s4"), [64, 128, 64]),
        (("sequence", "past_sequence + sequence", "past_sequence + sequence"), [64, 128, 64]),
        (("new", "total", "total"), [64, 128, 64]),
        ((None, None, None), [64, 128, 64]),
        ((*OPTIMUM, "past_sequence_length + 1", "past_key", "batch", True), [1, 65, 64]),
        ((*OPTIMUM, "attention_mask_sequence_length", "past_key", "batch", True), [1, 65, 64]),
    ],
)
def test_a_decoders_mask_covers_its_cache_and_its_tokens(tmp_path, rng, names, usual):
    model, mixed = decoder(tmp_path, rng, *names), tmp_path / "mixed.onnx"
    cache = names[3] if len(names) > 3 else "past_key"

    def made_up(*flags):
        return [shape[:2] for shape in shapes(model, *flags).values()][:3]

    assert made_up() == [[1, length] for length in usual]
    for past in (5, 0):
        given = f"input_ids=2x3,{cache}=2x{past}x{WIDTH}"
        assert made_up("--shape", given) == [[2, 3], [2, 3 + past], [2, past]]
    assert made_up("--shape", "attention_mask=2x9,input_ids=2x2") == [[2, 2], [2, 9], [2, 7]]
    ampc("convert", model, "-o", mixed, "--half-inputs", cache)
    assert json.loads(ampc("check", model, mixed, "--json").stdout)["passed"]
    assert [shape[1] for shape in list(shapes(mixed).values())[:3]] == usual


@pytest.mark.parametrize(
    ("names", "want"),
    [
        (("length", "past", "length"), [64, 64, 0]),
        (("length", "length", "length"), [64, 64, 0]),
        ((1, "past", "total"), [1, 65, 64]),
        (("new", 7, "total"), [64, 71, 7]),
        ((2, "past", 32), [2, 32, 30]),
        ((1, "total - 1", "total"), [1, 64, 63]),
    ],
)
def test_a_decoder_with_fixed_or_shared_sizes(tmp_path, rng, names, want):
    assert lengths(decoder(tmp_path, rng, *names)) == want


def test_an_encoders_length_is_apart_from_the_decoders(tmp_path):
    g = Graph()
    inputs = [
        declared(g, "encoder_attention_mask", ["batch", "encoder_sequence_length"]),
        declared(g, "input_ids", ["batch", 1]),
        declared(g, "past_key_values.0.decoder.key", ["batch", "past_decoder_sequence_length", 4]),
        declared(g, "past_key_values.0.encoder.key", ["batch", "encoder_sequence_length_out", 4]),
    ]
    model = save(g, tmp_path, *map(g.Relu, inputs))
    assert lengths(model, "--shape", "encoder_sequence_length=9") == [9, 1, 64, 9]


def test_bench_says_what_to_give(tmp_path):
    g = Graph()
    model = save(g, tmp_path, g.Add(declared(g, "x", None), f32([1, 2])))
    ampc_fails("declares no shape; give one with --shape", "bench", model)
    assert shapes(model, "--shape", "x=3x2") == {"x": [3, 2]}
    ampc_fails("the inputs are synthetic, so give", "bench", model, "--shape", "x=3", "--quiet")
    np.save(tmp_path / "x.npy", f32([1, 2]))
    ampc_fails("--shape", "bench", model, "--shape", "x=2", "--data", tmp_path / "x.npy", status=2)


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizers' memory counts too")
def test_the_peak_memory_is_not_the_parents():
    script = "import os,sys; ballast = b'x' * 200_000_000; os.execv(sys.argv[1], sys.argv[1:])"
    words = [AMPC, "bench", ROOT / "models" / "digits.onnx", "--runs", "1", "--json", "--quiet"]
    report = json.loads(subprocess.check_output([sys.executable, "-S", "-c", script, *words]))
    assert 1e6 < report["peak_memory_bytes"] < 150e6


@pytest.mark.parametrize(("inner", "want"), [([], [64, 64, 64]), ([2], [64, 64, 128])])
def test_an_unnamed_cache_has_an_axis_for_heads(tmp_path, inner, want):
    """Without one it may be an image's tokens, before those of a text that has its own mask."""
    g = Graph()
    first, second = (declared(g, name, ["N", name.upper(), *inner, WIDTH]) for name in "ab")
    mask = declared(g, "mask", ["N", "M"])
    assert lengths(save(g, tmp_path, g.Concat(first, second, axis=1), g.Relu(mask))) == want


@pytest.mark.parametrize(
    ("names", "tokens", "past"),
    [
        ((*OPTIMUM, "past_sequence_length + sequence_length"), 32, 0),
        ((*OPTIMUM, "past_sequence_length + 1"), 32, 0),
        ((1, "past", "total"), 1, 32),
    ],
)
def test_the_probe_gives_a_decoder_a_prompt_if_it_takes_one(tmp_path, rng, names, tokens, past):
    model = decoder(tmp_path, rng, *names)
    summary = json.loads(ampc("convert", model, "-o", tmp_path / "mixed.onnx", "--json").stdout)
    assert f"input_ids [1, {tokens}]" in summary["probe"]["inputs"]
    assert f"past_key [1, {past}, {WIDTH}]" in summary["probe"]["inputs"]
