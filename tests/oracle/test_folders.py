"""`ampc convert FOLDER`, on small look-alikes of exported pipelines."""

import json
import os
import resource
import signal
import stat
import subprocess

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto

from support import AMPC, Graph, ampc, ampc_fails, i64, normal, relative_error
from test_interrupted_writes import ENVIRONMENT

FP32, FP16 = TensorProto.FLOAT, TensorProto.FLOAT16
WIDTH = 32
PAST, PRESENT = "past_key_values.0.decoder.key", "present.0.decoder.key"


def weight(rng, rows=WIDTH):
    return normal(rng, rows, WIDTH) / 6


def layer(rng, source="x", result="y", rows=4):
    g = Graph(17)
    x = g.input(normal(rng, rows, WIDTH), source)
    return g.case(g.MatMul(x, weight(rng), outputs=[result])).model


def encoder(rng):
    g = Graph(17)
    x = g.MatMul(g.input(normal(rng, 4, WIDTH), "input_features"), weight(rng), name="/enc/MatMul")
    return g.case(g.Tanh(x, outputs=["last_hidden_state"]))


def decoder(rng, *, with_past, merged=False):
    """As optimum writes it: merged branches share the weights, and name their results alike."""
    g = Graph(17)
    ids = g.input(i64([3]), "input_ids")
    states = g.input(normal(rng, 4, WIDTH), "encoder_hidden_states")
    past = with_past and g.input(normal(rng, 2, WIDTH), PAST, dims=["past_length", WIDTH])
    table, keys, places = (g.const(weight(rng, rows)) for rows in (256, WIDTH, 64))

    def body(b, past):
        place = b.Gather(b.Shape(past), i64([0])) if past else i64([0])
        x = b.Add(b.Gather(table, ids), b.Gather(places, place))
        new = b.MatMul(x, keys, outputs=1 if past else [PRESENT])
        present = b.Concat(past, new, axis=0, outputs=[PRESENT]) if past else new
        memory = b.Concat(present, b.MatMul(states, keys), axis=0)
        x = b.MatMul(b.Softmax(b.MatMul(x, b.Transpose(memory))), memory)
        return b.MatMul(x, b.Transpose(table), outputs=["logits"]), present

    if not merged:
        return g.case(*body(g, past))
    first, later = g.child(), g.child()
    branches = {
        "else_branch": first.body(*body(first, None)),
        "then_branch": later.body(*body(later, past)),
    }
    switch = g.input(np.array([True]), "use_cache_branch")
    return g.case(*g.If(switch, outputs=["logits", PRESENT], **branches))


def save(model, path, data=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(data), location=data)


@pytest.fixture
def source(tmp_path, rng):
    folder = tmp_path / "whisper"
    save(encoder(rng).model, folder / "onnx/encoder_model.onnx")
    save(decoder(rng, with_past=False).model, folder / "onnx/decoder_model.onnx")
    save(decoder(rng, with_past=True).model, folder / "onnx/decoder_with_past_model.onnx")
    (folder / "config.json").write_text("{}")
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def convert(source, out, *flags):
    return json.loads(ampc("convert", source, "-o", out, "--no-probe", "--json", *flags).stdout)


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def half_ports(folder):
    graphs = {str(p.relative_to(folder)): onnx.load(p).graph for p in folder.rglob("*.onnx")}
    return {
        (name.removeprefix("onnx/").removesuffix(".onnx"), port.name)
        for name, graph in graphs.items()
        for port in (*graph.input, *graph.output)
        if port.type.tensor_type.elem_type == FP16
    }


def test_each_model_converts_as_it_does_alone(source, out, tmp_path):
    lines = ampc("convert", f"{source}//", "-o", f"{out}/").stdout.splitlines()
    assert tree(out).keys() == tree(source).keys() and (out / "config.json").read_text() == "{}"
    report = json.loads(ampc("convert", source, "-o", out, "--json").stdout)
    assert report["copied"] == ["config.json"] and len(report["models"]) == 3
    for entry, row in zip(report["models"], lines[2:], strict=False):
        name, alone = entry.pop("path"), tmp_path / "alone.onnx"
        summary = json.loads(ampc("convert", source / name, "-o", alone, "--json").stdout)
        assert entry == summary | {"data": None}
        assert (out / name).read_bytes() == alone.read_bytes()
        assert row.split()[0] == name and f"{summary['probe']['error']:.1e}" in row
    assert report["size_after"] == sum(p.stat().st_size for p in out.rglob("*.onnx"))


STATES = {
    ("encoder_model", "last_hidden_state"),
    ("decoder_model", "encoder_hidden_states"),
    ("decoder_with_past_model", "encoder_hidden_states"),
}
CACHE = {
    ("decoder_model", PRESENT),
    ("decoder_with_past_model", PAST),
    ("decoder_with_past_model", PRESENT),
}
LOGITS = {("decoder_model", "logits"), ("decoder_with_past_model", "logits")}


@pytest.mark.parametrize(
    ("flags", "half"),
    [
        ([], set()),
        (["--half-outputs", "last_*"], STATES),
        (["--half-inputs", "encoder_hidden_states"], STATES),
        (["--half-inputs", "past_key_values.*"], CACHE),
        (["--half-outputs", "present.*"], CACHE),
        (["--policy", "o=f16"], STATES | CACHE | LOGITS),
        (["--half-inputs", "input_features"], {("encoder_model", "input_features")}),
    ],
)
def test_what_one_model_gives_still_fits_the_next(source, out, flags, half):
    notes = ampc("convert", source, "-o", out, "--no-probe", *flags).stderr
    assert half_ports(out) == half and ("is half too" in notes) == (len(half) > 1)


def test_half_models_change_type_together(source, out, tmp_path):
    convert(source, tmp_path / "fp16", "--policy", "o=f16")
    convert(tmp_path / "fp16", out, "--dtype", "bf16", "--half-outputs", "present.*")
    assert half_ports(out) == STATES | LOGITS
    convert(tmp_path / "fp16", out, "--dtype", "fp32")
    assert not half_ports(out)


def test_latents_fit_but_an_image_of_the_same_name_is_another_thing(tmp_path, out, rng):
    save(layer(rng, "sample", "out_sample"), tmp_path / "sd/unet/model.onnx")
    save(layer(rng, "latent_sample", "sample", rows=3), tmp_path / "sd/vae_decoder/model.onnx")
    convert(tmp_path / "sd", out, "--half-outputs", "out_sample")
    assert half_ports(out) == {
        ("unet/model", "sample"),
        ("unet/model", "out_sample"),
        ("vae_decoder/model", "latent_sample"),
    }


def test_a_rule_need_match_in_one_model_only(source, out):
    plain = convert(source, out)["models"]
    ruled = convert(source, out, "--deny", "node:/enc/*", "--allow", "Softmax")["models"]
    assert [m["nodes"]["half"] for m in ruled][2] == 0 < plain[2]["nodes"]["half"]
    assert ruled[0]["nodes"]["half"] > plain[0]["nodes"]["half"]


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        (["--deny", "Tanhh"], "did you mean Tanh?", 1),
        (["--deny", "node:/enc/Matmul"], "did you mean node:/enc/MatMul?", 1),
        (["--half-inputs", "input_ids"], "no fp32 input of any model", 1),
        (["--half-outputs", "logit"], "did you mean logits?", 1),
        (["--probe", "--tolerance", "absent=1"], "no output of any model", 1),
        (["--plan", "p.json"], "a plan is for one model", 2),
        (["--save-plan", "p.json"], "--save-plan is for one model", 2),
        (["--report", "r.html"], "--report is for one model", 2),
        (["--external-data", "w.bin"], "its own data file", 2),
        (["--calibrate", __file__], "data named after the models", 2),
    ],
)
def test_flags_that_fit_no_model_are_refused(source, out, flags, words, status):
    ampc_fails(words, "convert", source, "-o", out, *flags, status=status)
    assert os.listdir(out.parent) == [source.name]


def test_each_model_is_calibrated_on_the_data_of_its_name(source, out, tmp_path, rng):
    (tmp_path / "data/onnx").mkdir(parents=True)
    np.savez(tmp_path / "data/onnx/encoder_model.npz", **encoder(rng).feeds)
    flags = "--calibrate", tmp_path / "data", "--tolerance", "last_hidden_state=1e-5,logits=0.5"
    done = ampc("convert", source, "-o", out, "--json", *flags)
    first, _, last = json.loads(done.stdout)["models"]
    assert last["accuracy"]["error"] <= 1e-5 and first["accuracy"] is None
    assert first["probe"]["outputs"][0]["tolerance"] == 0.5
    assert "no data for onnx/decoder_model.onnx" in done.stderr


def test_old_weights_are_not_copied_and_shared_ones_count_once(tmp_path, out, rng):
    folder = tmp_path / "in"
    save(layer(rng), folder / "own.onnx", "own.onnx_data")
    save(layer(rng), folder / "a.onnx", "shared.bin")
    (folder / "b.onnx").write_bytes((folder / "a.onnx").read_bytes())
    for _ in range(2):
        report = convert(folder, out)
    data = ["a.onnx.data", "b.onnx.data", "own.onnx_data"]
    assert [m["data"] for m in report["models"]] == data
    assert tree(out).keys() == {"a.onnx", "b.onnx", "own.onnx", *data}
    assert report["size_before"] == sum(map(len, tree(folder).values()))
    assert onnx.load(out / "b.onnx").graph.initializer[0].data_type == FP16
    (folder / "a.onnx.data").write_text("mine")
    words = "new/a.onnx.data, which is another file"
    ampc_fails(words, "convert", folder, "-o", tmp_path / "new", status=2)


def test_a_snapshot_of_a_hub_cache_gives_plain_files(tmp_path, out, rng):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/1"
    save(layer(rng), snapshot / "model.onnx", "model.onnx_data")
    (snapshot / "config.json").write_text("{}")
    blobs.mkdir()
    for i, path in enumerate(sorted(snapshot.iterdir())):
        path.rename(blobs / f"a{i}")
        path.symlink_to(f"../../blobs/a{i}")
    convert(snapshot, out)
    assert tree(out).keys() == tree(snapshot).keys()
    assert not any(path.is_symlink() for path in out.iterdir())
    assert (out / "model.onnx_data").stat().st_size == 2 * WIDTH * WIDTH


def test_odd_files(source, out, tmp_path, rng):
    odd = os.fsdecode(b"caf\xe9\x1b.onnx")
    save(layer(rng), source / odd)
    (source / odd).chmod(0o600)
    for name in ".gitattributes", "._model.onnx", "run.sh", ".git/HEAD", ".cache/x.onnx":
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).touch(0o700)
    (source / "empty").mkdir(0o700)
    os.mkfifo(source / "pipe")
    (tmp_path / "private").write_text("mine")
    (source / "outside").symlink_to("../private")
    (source / "inside").symlink_to("config.json")
    done = ampc("convert", source, "-o", out, "--no-probe")
    assert "caf\\xe9?.onnx" in done.stdout and done.stderr.count("left out") == 3
    report = convert(source, out)
    assert report["models"][0]["path"] == "caf\\xe9\x1b.onnx"
    assert report["left_out"] == [".cache", ".git", "pipe"] and report["linked"] == ["outside"]
    assert report["copied"] == ["._model.onnx", ".gitattributes", "config.json", "inside", "run.sh"]
    assert (out / "outside").readlink() == tmp_path / "private"
    assert not (out / "inside").is_symlink()
    modes = [stat.S_IMODE((out / name).stat().st_mode) for name in (odd, "run.sh", "empty")]
    assert modes == [0o600, 0o700, 0o700]


@pytest.mark.parametrize(
    ("target", "words"),
    [("..", "link leads back"), ("absent", "link is a link that leads nowhere")],
)
def test_a_bad_link_is_named(source, out, target, words):
    (source / "onnx/link").symlink_to(target)
    ampc_fails(words, "convert", source, "-o", out)


def test_nothing_of_the_users_is_lost(source, out, tmp_path):
    def refused(words, output, status=2, **options):
        before = tree(tmp_path)
        done = ampc("convert", source, "-o", output, status=status, **options)
        assert words in done.stderr and tree(tmp_path) == before

    (tmp_path / "alias").symlink_to(source)
    refused("is the input", f"{tmp_path}/alias/")
    refused("holds the input", tmp_path)
    refused("holds no .onnx file", source / "onnx", status=1)
    refused("there is a file of that name", source / "config.json")
    refused("No such file", out / "deeper", status=1)
    out.mkdir()
    refused("the current folder", ".", cwd=out)
    convert(source, out)
    (source / "extra.onnx").symlink_to(out / "onnx/encoder_model.onnx")
    refused("extra.onnx, which is part of the input", out)
    (source / "extra.onnx").unlink()
    (out / "onnx/notes.txt").touch()
    refused("would lose its onnx/notes.txt", out)
    (out / "config.json").write_text("[]")
    refused("would lose its config.json, which differs", out)


def test_an_earlier_result_is_replaced_through_a_link_or_inside_the_input(source, out):
    inside = source / "half"
    inside.mkdir(0o710)
    out.symlink_to(inside)
    convert(source, inside)
    assert len(convert(source, out, "--half-outputs", "logits")["models"]) == 3
    assert out.is_symlink() and half_ports(inside) == LOGITS
    assert stat.S_IMODE(inside.stat().st_mode) == 0o710
    assert sorted(os.listdir(source)) == ["config.json", "half", "onnx"]


def test_swapped_folders_and_a_stray_data_file_are_spared(source, out):
    convert(source, out)
    (out / "onnx" / "decoder_model.onnx.data").write_text("mine")
    before = tree(out.parent)
    ampc_fails("decoder_model.onnx.data", "convert", source, "-o", out, status=2)
    ampc_fails("no half-precision form", "convert", out, "-o", source, status=2)
    assert tree(out.parent) == before


def test_a_failure_leaves_the_old_folder_and_nothing_else(source, out, tmp_path, rng):
    convert(source, out, "--dtype", "bf16")
    before = tree(tmp_path)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    done = ampc("convert", source, "-o", out, "--no-probe", status=1, preexec_fn=limit_files)
    assert f"cannot write {out}/onnx/decoder_model.onnx: File too large" in done.stderr
    assert tree(tmp_path) == before

    last = layer(rng)
    last.training_info.add()
    save(last, source / "z.onnx")
    before = tree(tmp_path)
    ampc_fails("z.onnx: the model has training_info", "convert", source, "-o", out, "--no-probe")
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("linkat:signal=INT:when=2", -signal.SIGINT),
        ("linkat:signal=TERM:when=4", -signal.SIGTERM),
        ("?rename,?renameat,renameat2:error=ENOSPC:when=6", 1),  # of the folder itself
    ],
)
def test_an_interruption_leaves_the_old_folder_and_nothing_else(source, out, fault, status):
    convert(source, out, "--dtype", "bf16")
    before = tree(out.parent)
    command = ["strace", "-o", os.devnull, "-e", f"inject={fault}", AMPC, "convert", source]
    done = subprocess.run(
        [*command, "-o", out, "--no-probe"],
        env=ENVIRONMENT,
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.returncode == status and tree(out.parent) == before


def load_quietly(model, capfd):
    options = ort.SessionOptions()
    options.log_severity_level = 2
    capfd.readouterr()
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    assert capfd.readouterr().err == ""
    return session


@pytest.mark.parametrize("flags", [[], ["--policy", "c=f32"], ["--half-inputs", "past*"]])
def test_a_merged_decoder_halves_and_loads_without_warnings(rng, capfd, flags):
    case = decoder(rng, with_past=True, merged=True)
    half = case.converted(*flags).model
    assert half.ByteSize() < 0.55 * case.model.ByteSize()
    original, session = load_quietly(case.model, capfd), load_quietly(half, capfd)
    cache = case.feeds[PAST].astype(np.float16 if "past*" in flags else np.float32)
    for uses_cache in False, True:
        feeds = {**case.feeds, "use_cache_branch": np.array([uses_cache])}
        results = session.run(None, feeds | {PAST: cache}), original.run(None, feeds)
        assert all(relative_error(got, want) < 1e-2 for got, want in zip(*results, strict=True))


def test_a_loop_that_reads_both_sides_of_a_cast_loads_without_warnings(rng, capfd):
    g = Graph(17)
    x, body = g.input(normal(rng, 4, WIDTH)), g.child()
    body.input(i64(0))
    goes_on = body.Identity(body.input(np.array(True)))
    result = body.Add(body.MatMul(x, weight(rng)), body.Softmax(x))
    case = g.case(g.Loop(i64(2), np.array(True), body=body.body(goes_on, result)))
    half = case.converted().model
    (got,) = load_quietly(half, capfd).run(None, case.feeds)
    assert relative_error(got, case.onnxruntime()[0]) < 1e-2
    assert [node.op_type for node in half.graph.node][:2] == ["Cast", "Sum"]
