"""States and decoders in the Python package, judged by the plain loop."""

import gc
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from decoders import COPIED, IN_PLACE, SIZE, WIDTH, WORDS, PlainLoop, decoder, step_inputs
from installation import call
from support import ROOT, Graph, assert_close, f32, i64, normal, onnxruntime_session, relative_error

PROMPT = [3, 1, 4, 1, 5]


def plain_loop(session, model, rows=1):
    return PlainLoop(model, rows, lambda inputs: list(session.run(inputs).values()))


def step(state, ids, past=None):
    (logits,) = state.run(step_inputs(ids, state.length if past is None else past)).values()
    return logits


@pytest.mark.parametrize("form", [*IN_PLACE, *COPIED])
@pytest.mark.parametrize("options", [{}, {"dtype": "fp16"}, {"dtype": "bf16", "strict": True}])
def test_a_state_gives_the_plain_loops_bits(package, rng, form, options):
    model = decoder(form)
    session = package.Session(model, **options)
    state, loop = package.State(session, cache="fp32"), plain_loop(session, model, rows=2)
    for count in (70, 1, 1, 200 if form != "group_query" else 1, 1, 1):
        ids = rng.integers(0, WORDS, (2, count))
        np.testing.assert_array_equal(step(state, ids, loop.past), loop.step(ids))
    values = state.values()
    assert list(values) == list(loop.cache)
    for name, value in values.items():
        np.testing.assert_array_equal(value, loop.cache[name], strict=True)


@pytest.mark.parametrize("form", IN_PLACE)
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_a_half_cache_is_as_good_as_a_strict_run(package, rng, form, dtype):
    model = decoder(form)
    half = package.convert(model, dtype=dtype, no_probe=True)
    state = package.State(package.Session(half))
    exact, strict = PlainLoop(model), plain_loop(package.Session(half, strict=True), model)
    pieces = [rng.integers(0, WORDS, count) for count in (9, *[1] * 20)]
    got, want, rounded = (
        np.hstack([run(ids) for ids in pieces])
        for run in (lambda ids: step(state, ids), exact.step, strict.step)
    )
    assert relative_error(got, want) <= relative_error(rounded, want)


@pytest.mark.parametrize("form", IN_PLACE)
def test_a_cache_that_the_model_declares_half_gives_the_plain_loops_bits(package, form):
    halves = {"half_inputs": "past*", "half_outputs": "present*", "no_probe": True}
    model = package.convert(decoder(form), **halves).to_onnx()
    session = package.Session(model)
    state, loop, exact = package.State(session), plain_loop(session, model), PlainLoop(decoder())
    for ids in (PROMPT, [9], [2]):
        logits = step(state, ids)
        np.testing.assert_array_equal(logits, loop.step(ids))
        assert relative_error(logits, exact.step(ids)) < 5e-3


@pytest.mark.parametrize("form", [*IN_PLACE, "read_by_others"])
def test_cutting_back_resetting_and_the_cap(package, form):
    state = package.State(package.Session(decoder(form)), max_length=7)
    assert (state.length, state.values()) == (0, {})
    first, second = step(state, PROMPT), step(state, [9])
    with pytest.raises(package.Error, match="grow to 8 tokens, past its max-length of 7"):
        step(state, [2, 6])
    with pytest.raises(package.Error, match=f"index {WORDS}"):
        step(state, [WORDS])
    assert state.length == 6
    step(state, [2])
    state.truncate(5)
    np.testing.assert_array_equal(step(state, [9]), second)
    with pytest.raises(package.UsageError, match="holds 6 tokens"):
        state.truncate(7)
    state.reset()
    assert step(state, [[1], [2]]).shape == (2, 1, WORDS)  # another batch
    state.reset()
    np.testing.assert_array_equal(step(state, PROMPT), first)


def test_a_window_that_slides_cannot_be_cut_back(package):
    state = package.State(package.Session(decoder("sliding_window")))
    step(state, PROMPT)
    with pytest.raises(package.UsageError, match="reset but not cut back"):
        state.truncate(2)


@pytest.mark.parametrize("form", ["spelled_out", "merged", "read_by_others"])
def test_a_state_is_copied_by_feeding_its_values(package, form):
    session = package.Session(decoder(form))
    first, second = package.State(session), package.State(session)
    step(first, PROMPT)
    logits = second.run(step_inputs([9], 5) | first.values())["logits"]
    np.testing.assert_array_equal(logits, step(first, [9]))
    np.testing.assert_array_equal(step(second, [2]), step(first, [2]))


def test_conversations_share_a_session_and_outlive_it(package):
    model = decoder()
    session = package.Decoder(model)
    streams = [session.stream([i, 7], max_tokens=40) for i in range(6)]
    del session
    gc.collect()
    with ThreadPoolExecutor(6) as pool:
        texts = list(pool.map(list, streams))
    assert texts == [PlainLoop(model).greedy([i, 7], 40) for i in range(6)]


def test_a_recurrent_state(package, rng):
    g = Graph()
    x = g.input(normal(rng, 9, 3, 4), "x", ["steps", "batch", 4])
    firsts = [g.input(np.zeros((1, 3, 5), "f"), name, [1, "batch", 5]) for name in ("h0", "c0")]
    weights = normal(rng, 1, 20, 4), normal(rng, 1, 20, 5), None, None
    case = g.case(*g.LSTM(x, *weights, *firsts, hidden_size=5, outputs=["y", "hn", "cn"]))
    session = package.Session(case.model)
    with pytest.raises(package.InvalidError, match="no state to keep"):
        package.State(session)
    state = package.State(session, state={"h0": "hn", "c0": "cn"})
    pieces = [state.run({"x": piece})["y"] for piece in np.split(case.feeds["x"], 3)]
    assert_close([np.vstack(pieces), *state.values().values()], case.onnxruntime())
    assert state.length == 0


def test_an_output_that_is_a_view_of_the_state_is_the_callers_own(package):
    g = Graph()
    total = g.input(np.zeros((1, 4), "f"), "total")
    case = g.case(
        g.Squeeze(total, outputs=["y"]), g.Add(total, g.input(f32(1), "x"), outputs=["sum"])
    )
    state = package.State(package.Session(case.model), state="total=sum")
    earlier = [state.run({"x": f32(1)})["y"] for _ in range(3)]
    state.reset()
    for _ in range(3):
        state.run({"x": f32(7)})
    assert np.array(earlier).tolist() == [[0] * 4, [1] * 4, [2] * 4]


def test_a_buffer_of_fixed_size_counts_no_tokens(package):
    model = decoder("group_query")
    for port in [*model.graph.input[3:], *model.graph.output[1:]]:
        port.type.tensor_type.shape.dim[2].dim_value = 64
        port.type.tensor_type.shape.dim[3].dim_value = SIZE
    session = package.Decoder(model)
    state = package.State(session, max_length=8)
    assert session.generate(PROMPT, state=state) == PlainLoop(decoder()).greedy(PROMPT, 4)
    assert state.length == 0
    with pytest.raises(package.UsageError, match="reset but not cut back"):
        state.truncate(2)


def test_bytes_that_are_no_text_do_not_end_a_stream(package):
    tokenizer = Tokenizer(models.BPE({"a": 0, "<0x0A>": 1, "<0xE2>": 2}, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    stream = package._generate.TextStream(tokenizer, [0])
    assert [stream(token) for token in (1, 2, 0, 0)] == ["\n", None, "\ufffda", "a"]


def test_a_merged_decoder_keeps_what_it_made_of_the_encoders_result(package, rng):
    """As Optimum writes it, the second branch returns an empty tensor for that."""
    g = Graph()
    g.input(i64([[0]]), "input_ids", ["batch", "tokens"])
    encoded = g.input(normal(rng, 1, 5, 4), "encoder_hidden_states", ["batch", "encoder_length", 4])
    past = g.input(f32([]), "past_key_values.0.encoder.key", ["batch", 1, "encoder_length", 4])
    first, later, words = g.child(), g.child(), g.const(normal(rng, 5, 4))

    def logits(branch, keys):
        keys = branch.Transpose(branch.Squeeze(keys, [1]), perm=[0, 2, 1])
        return branch.MatMul(branch.Gather(words, "input_ids"), keys)

    keys = first.Unsqueeze(first.Neg(encoded), [1])
    outputs = g.If(
        g.input(np.array([False]), "use_cache_branch"),
        then_branch=later.body(logits(later, past), later.Identity(np.zeros((0, 1, 1, 4), "f"))),
        else_branch=first.body(logits(first, keys), keys),
        outputs=["logits", "present.0.encoder.key"],
    )
    case = g.case(*outputs)
    ids, session = [2], onnxruntime_session(case.model)
    for _ in range(5):
        feeds = case.feeds | {"input_ids": i64([ids]), past: np.zeros((1, 1, 0, 4), "f")}
        ids.append(int(session.run(None, feeds)[0][0, -1].argmax()))
    given = {encoded: case.feeds[encoded]}
    assert package.generate(case.model, [2], max_tokens=5, input=given) == ids[1:]


@pytest.mark.parametrize("form", ["spelled_out", "merged"])
@pytest.mark.parametrize("options", [{}, {"strict": True}, {"dtype": "fp16"}])
def test_only_the_last_position_goes_through_the_output_layer(package, rng, form, options):
    model = decoder(form)
    head = next(tensor for tensor in model.graph.initializer if tensor.name == "head")
    head.CopyFrom(onnx.numpy_helper.from_array(normal(rng, WIDTH, 40_000), "head"))
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 40_000
    ids = rng.integers(0, WORDS, (2, 100))
    whole, last = (
        package.Session(model, last_position=is_last, **options) for is_last in (False, True)
    )
    assert last.outputs[0].shape == ("batch", 1, 40_000)
    logits = package.State(last).run(step_inputs(ids, 0), max_memory="16M")["logits"]
    assert relative_error(logits, step(package.State(whole), ids)[:, -1:]) < 1e-5
    with pytest.raises(package.OutOfMemoryError):
        package.State(whole).run(step_inputs(ids, 0), max_memory="16M")


@pytest.mark.parametrize("form", ["spelled_out", "merged", "sliding_window"])
def test_a_state_computes_only_what_is_new_in_a_conversation(package, form):
    model = decoder(form)
    session = package.Decoder(model)
    state = package.State(session)

    def turn(prompt):
        stream = session.stream(prompt, state=state, max_tokens=3)
        ids = list(stream)
        assert form in COPIED or ids == PlainLoop(model).greedy(prompt, 3)
        return ids, stream.report()["prompt_tokens"]

    answer, computed = turn(PROMPT)
    assert computed == 5
    assert turn([*PROMPT, *answer, 8, 8])[1] == 3
    assert turn([*PROMPT[:4], 0])[1] == (5 if form in COPIED else 1)
    assert turn(PROMPT)[0] == answer
    step(state, [1], 7)
    assert turn(PROMPT) == (answer, 5)
    with pytest.raises(package.UsageError, match="another session"):
        package.Decoder(model).generate(PROMPT, state=state)


def save_tokenizer(folder):
    words = {f"▁w{i}": i for i in range(WORDS)}
    tokenizer = Tokenizer(models.WordLevel(words, "▁w0"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.enable_truncation(2)  # as a script that last used it may have left it
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("page", ["README.md", "docs/generating.md"])
def test_the_code_in_the_docs_runs(site, tmp_path, page):
    """On a small stand-in. tests/real runs the README's on the model that it names."""
    (folder := tmp_path / "smol").mkdir()
    save_tokenizer(folder)
    onnx.save(decoder(), folder / "model.onnx")
    code = "".join(re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S))
    assert " w" in call(sys.executable, "-c", code, env={"PYTHONPATH": str(site)}, cwd=tmp_path)


def test_the_c_code_in_the_docs_compiles():
    (code,) = re.findall(
        r"^```c\n(.*?)^```", (ROOT / "docs/generating.md").read_text(), re.M | re.S
    )
    command = ["cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "-Iinclude", "-xc", "-"]
    subprocess.run(command, input=code, text=True, cwd=ROOT, check=True)


def test_text_goes_through_the_folders_tokenizer(package, tmp_path):
    save_tokenizer(tmp_path)
    (tmp_path / "onnx").mkdir()
    onnx.save(decoder(), tmp_path / "onnx" / "model.onnx")
    ids = PlainLoop(decoder()).greedy(PROMPT, 8)
    prompt, pieces = " ".join(f"w{i}" for i in PROMPT), [f" w{i}" for i in ids]
    assert list(package.Decoder(tmp_path).stream(prompt, max_tokens=8)) == pieces

    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [ids[3]]}))
    assert package.generate(tmp_path, prompt) == "".join(pieces[: ids.index(ids[3]) + 1])
    assert package.generate(tmp_path, np.array(PROMPT), stop=[], max_tokens=8) == ids
    with pytest.raises(package.UsageError, match="text needs a tokenizer"):
        package.generate(decoder(), prompt)
    with pytest.raises(package.UsageError, match="at least one token"):
        package.generate(tmp_path, "")
