"""`ampc generate`, and `check` on decoders, judged by the plain loop on onnxruntime."""

import json
import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from decoders import COPIED, IN_PLACE, KEY_HEADS, LAYERS, LONGEST, SIZE, WORDS, PlainLoop, decoder
from support import Graph, ampc, ampc_fails, f32, i64, normal, onnxruntime_session

PROMPT = [3, 1, 4, 1, 5]
ELEMENTS_PER_TOKEN = 2 * LAYERS * KEY_HEADS * SIZE


@pytest.fixture
def save(tmp_path):
    def save(model, name="model.onnx"):
        onnx.save(decoder(model) if isinstance(model, str) else model, tmp_path / name)
        return tmp_path / name

    return save


def listed(ids):
    return ",".join(map(str, ids))


def generate(path, *flags, ids=PROMPT, count=12, **options):
    flags = ("--ids", listed(ids), "--max-tokens", count, "--json", *flags)
    return json.loads(ampc("generate", path, *flags, **options).stdout)


@pytest.mark.parametrize("form", [*IN_PLACE, *COPIED])
def test_each_form_writes_what_the_plain_loop_writes(save, form):
    path, want = save(form), PlainLoop(decoder(form)).greedy(PROMPT, 12)
    assert len(set(want)) > 4
    whole = generate(path)
    assert (whole["ids"], whole["end"], whole["calls"]) == (want, "max-tokens", 12)
    assert generate(path, "--strict")["ids"] == want
    rules = ["--allow", "Attention"] if form in ("attention", "repeated") else []
    for arithmetic in ("fp32", "half"):
        half = generate(path, "--dtype", "fp16", *rules, "--arithmetic", arithmetic)
        assert half["ids"] == want
        assert half["state_bytes"] * (2 if form in IN_PLACE else 1) == whole["state_bytes"]


@pytest.mark.parametrize(
    "form", ["spelled_out", "attention", "group_query", "merged", "sliding_window"]
)
def test_a_long_prompt_and_a_cache_that_grows(save, rng, form):
    prompt = rng.integers(0, WORDS, 300).tolist()
    got = generate(save(form), ids=prompt, count=230)
    assert got["ids"] == PlainLoop(decoder(form)).greedy(prompt, 230)
    assert got["state_bytes"] == 4 * ELEMENTS_PER_TOKEN * (529 if form in IN_PLACE else 6)
    assert got["calls"] == 230


@pytest.mark.parametrize(("form", "calls"), [("spelled_out", 3), ("group_query", 3), ("merged", 4)])
def test_a_prompt_in_chunks(save, form, calls):
    got = generate(save(form), "--prefill-chunk", 2)
    assert (got["ids"], got["calls"]) == (PlainLoop(decoder(form)).greedy(PROMPT, 12), calls + 11)


def test_without_a_cache_the_whole_text_is_read_again(save):
    done = ampc("generate", save("no_cache"), "--ids", listed(PROMPT), "--max-tokens", 9)
    assert done.stdout == listed(PlainLoop(decoder()).greedy(PROMPT, 9)) + "\n"
    assert "no key/value cache" in done.stderr
    assert "Prompt: 5 tokens, at " in done.stderr and "New:    9 tokens, at " in done.stderr


def test_a_model_that_takes_one_token_at_a_time(save):
    model = decoder()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 1
    assert generate(save(model))["ids"] == PlainLoop(decoder()).greedy(PROMPT, 12)


def test_what_ends_it(save):
    path, want = save("spelled_out"), PlainLoop(decoder()).greedy(PROMPT, 12)
    stopped = generate(path, "--stop", f"{WORDS},{want[4]}")
    assert (stopped["ids"], stopped["end"]) == (want[: want.index(want[4]) + 1], "stop")
    full = generate(path, "--max-length", 8)
    assert (full["ids"], full["end"]) == (want[:4], "max-length")


def test_the_ids_before_a_failure_are_printed(save):
    ids = listed([1] * (LONGEST - 2))
    done = ampc("generate", save("spelled_out"), "--ids", ids, status=1)
    assert done.stdout.count(",") == 2 and f"index {LONGEST}" in done.stderr


def test_a_value_too_large_for_fp16_widens_its_cache(save):
    model = decoder(value_scale=2**16)
    got = generate(save(model), "--cache", "fp16")
    assert got["ids"] == PlainLoop(model).greedy(PROMPT, 12)
    assert got["state_bytes"] == 3 * ELEMENTS_PER_TOKEN * 16


def test_a_recurrent_state_is_named_and_other_inputs_are_given(save, tmp_path, rng):
    g = Graph()
    x = g.Gather(normal(rng, WORDS, 8), g.input(i64([[1]]), "tokens", ["batch", "length"]))
    x = g.Transpose(g.Add(x, g.input(normal(rng, 8), "topic")), perm=[1, 0, 2])
    first = g.input(f32([]), "memory_in", [1, "batch", 8])
    weights = normal(rng, 1, 24, 8), normal(rng, 1, 24, 8)
    g.GRU(x, *weights, None, None, first, hidden_size=8, outputs=["", "memory_out"])
    case = g.case(g.MatMul(g.Squeeze("memory_out", [0]), normal(rng, 8, WORDS)), "memory_out")
    ids, session, memory = list(PROMPT), onnxruntime_session(case.model), 9 * normal(rng, 1, 1, 8)
    for _ in range(12):
        feeds = case.feeds | {"tokens": i64([ids]), "memory_in": memory}
        ids.append(int(session.run(None, feeds)[0].argmax()))
    np.savez(data := tmp_path / "topic.npz", topic=case.feeds["topic"], memory_in=memory, typo=1)
    path = save(case.model)
    assert generate(path, "--state", "*_in=*_out", "--input", data)["ids"] == ids[len(PROMPT) :]
    assert (
        "'typo'"
        in ampc("generate", path, "--ids", 1, "--state", "*_in=*_out", "--input", data).stderr
    )
    ampc_fails("input 'topic' cannot be made", "generate", path, "--ids", 1)
    ampc_fails("'h', which is not one of", "generate", path, "--ids", 1, "--state", "memory_in=h")


def with_logits(logits):
    g = Graph()
    ids = g.input(i64([[0]]), "input_ids", [1, "tokens"])
    return g.case(g.Gather(np.tile(f32(logits), (len(logits), 1)), ids)).model


CHANCES = np.array([0.1, 0.4, 0, 0.2, 0.3])


@pytest.mark.parametrize(
    ("flags", "weights"),
    [
        (["--temperature", 1], CHANCES),
        (["--temperature", 0.5], CHANCES**2),
        (["--temperature", 0, "--top-k", 3], CHANCES == 0.4),
        (["--top-k", 3], CHANCES * (CHANCES > 0.1)),
        (["--top-k", 99], CHANCES),
        (["--top-p", 0.65], CHANCES * (CHANCES > 0.2)),
        (["--top-k", 2, "--top-p", 0.5], CHANCES == 0.4),
        (["--seed", 7], CHANCES == 0.4),
    ],
)
def test_sampling_draws_each_token_as_often_as_it_should(save, flags, weights):
    with np.errstate(divide="ignore"):
        ids = generate(save(with_logits(np.log(CHANCES))), *flags, ids=[0], count=1500)["ids"]
    shares, want = np.bincount(ids, minlength=5) / len(ids), weights / weights.sum()
    np.testing.assert_array_equal(shares == 0, want == 0)
    np.testing.assert_allclose(shares, want, atol=0.045)  # 3.5 standard deviations


def test_a_seed_repeats_whatever_the_threads(save):
    path, flags = save("spelled_out"), ("--temperature", 2, "--seed")
    first = generate(path, *flags, 1, "--threads", 1)["ids"]
    assert first == generate(path, *flags, 1, "--threads", 3)["ids"]
    assert first != generate(path, *flags, 2)["ids"]


@pytest.mark.parametrize("logit", [np.nan, np.inf])
def test_a_logit_that_is_no_number_is_an_error(save, logit):
    path = save(with_logits([0, logit]))
    ampc_fails("the logit of token 1 is", "generate", path, "--ids", 0, "--quiet")


@pytest.mark.parametrize(
    ("words", "flags", "status"),
    [
        ("not a list of token ids", ["--ids", "1,x"], 2),
        ("not a list of token ids", ["--ids", "1,-2"], 2),
        ("not a list of token ids", ["--ids", "[]"], 2),
        ("--ids is missing", [], 2),
        ("above 0 and at most 1", ["--ids", 1, "--top-p", 1.5], 2),
        ("not a number from 0 up", ["--ids", 1, "--temperature", -1], 2),
        ("past the max-length of 2", ["--ids", "[1, 2, 3]", "--max-length", 2], 2),
        (f"index {WORDS}", ["--ids", WORDS], 1),
        ("'nothing', which is not one of", ["--ids", 1, "--state", "nothing=logits"], 1),
    ],
)
def test_bad_requests(save, words, flags, status):
    ampc_fails(words, "generate", save("spelled_out"), *flags, status=status)


def test_a_model_that_is_no_decoder(save):
    g = Graph()
    path = save(g.case(g.Relu(g.input(f32([[1]])))).model)
    ampc_fails("no decoder of token ids", "generate", path, "--ids", 1)


@pytest.mark.parametrize("form", ["spelled_out", "group_query", "merged"])
def test_recorded_calls_are_the_plain_loops_and_serve_as_samples(save, tmp_path, form):
    path, folder, half = save(form), tmp_path / "calls", tmp_path / "half.onnx"
    ids = generate(path, "--record", folder, count=3)["ids"]
    loop, fed = PlainLoop(decoder(form)), []
    run, loop.run = loop.run, lambda inputs: fed.append(inputs) or run(inputs)
    assert loop.greedy(PROMPT, 3) == ids
    for number, want in enumerate(fed, 1):
        got = np.load(folder / f"{number}.npz")
        assert {name: (got[name].dtype, got[name].shape) for name in got} == {
            name: (value.dtype, value.shape) for name, value in want.items()
        }
        for name in want:
            np.testing.assert_allclose(got[name], want[name], atol=1e-5)

    ampc("convert", path, "-o", half, "--calibrate", folder)
    report = json.loads(ampc("check", path, half, "--input", folder, "--json").stdout)
    assert report["samples"] == 3
    assert report["generation"] == {"prompt_tokens": 5, "tokens": 32, "same_tokens": 32}


def test_check_makes_up_a_cache_whose_head_size_is_open(save):
    assert "all 32 tokens" in ampc("check", save("group_query"), save("group_query")).stdout


def test_a_recording_adds_to_its_folder_and_thins_out(save, tmp_path):
    path, folder = save("spelled_out"), tmp_path / "calls"
    generate(path, "--record", folder, count=2)
    first = (folder / "1.npz").read_bytes()
    assert generate(path, "--record", folder, ids=[7], count=130)["recorded"] == 34
    assert len(os.listdir(folder)) == 36 and (folder / "1.npz").read_bytes() == first
    assert np.load(folder / "36.npz")["attention_mask"].shape == (1, 128)
    ampc_fails("cannot make the folder", "generate", path, "--ids", 1, "--record", path)


def test_check_tells_where_two_decoders_part(save, tmp_path, rng):
    other = decoder()
    places = next(tensor for tensor in other.graph.initializer if tensor.name == "places")
    table = numpy_helper.to_array(places).copy()
    table[20:] = normal(rng, *table[20:].shape)
    places.CopyFrom(numpy_helper.from_array(table, "places"))
    texts = [PlainLoop(model).greedy(PROMPT, 32) for model in (decoder(), other)]
    same = int(np.argmin(np.equal(*texts)))
    paths = save("spelled_out"), save(other, "other.onnx")
    generate(paths[0], "--record", tmp_path / "calls", count=2)
    printed = ampc("check", *paths, "--input", tmp_path / "calls").stdout
    assert 16 <= same < 32 and f"the same text for {same} of 32 tokens" in printed
    assert "the same text for all 32 tokens" in ampc("check", paths[0], paths[0]).stdout
