"""Weights in data files: where they may be read from, and what writing may replace."""

import os
import resource
import signal

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import Case, Graph, ampc, ampc_fails, assert_close, normal

UNCHANGED = ("--policy", "f32", "--quiet")
SIZE = 300  # floats: over 1 KB, and no multiple of the alignment


@pytest.fixture
def case(rng):
    """Weights in an initializer, a Constant, a subgraph and a function, and a small one."""

    def constant(graph):
        return graph.Constant(value=numpy_helper.from_array(normal(rng, SIZE)))

    g = Graph(17)
    total = g.Sum(g.input(normal(rng, SIZE)), normal(rng, SIZE), constant(g), [2.0])
    inner = g.child()
    body = inner.body(inner.Add(total, normal(rng, SIZE)))
    chosen = g.If(g.input(np.array(True)), then_branch=body, else_branch=body)
    f = g.child()
    f.Add("a", constant(f), outputs=["b"])
    case = g.case(g.Shift(chosen, domain="local"))
    case.model.functions.append(
        helper.make_function(
            "local", "Shift", ["a"], ["b"], f.proto.node, [helper.make_opsetid("", 17)]
        )
    )
    case.model.graph.output[0].type.CopyFrom(case.model.graph.input[0].type)
    return case


def save_pair(case, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    copy = onnx.ModelProto.FromString(case.model.SerializeToString())
    options = {"location": "weights.bin", "size_threshold": 0, **options}
    onnx.save(copy, path, save_as_external_data=True, convert_attribute=True, **options)
    return path


@pytest.fixture
def pair(case, tmp_path):
    return save_pair(case, tmp_path / "in" / "model.onnx")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_model(path, case):
    onnx.checker.check_model(path)
    assert_close(Case(onnx.load(path), case.feeds).onnxruntime(), case.onnxruntime(), 0, 0)


def edit_entries(path, **entries):
    """Change where the first initializer says that its data is. None removes an entry."""
    model = onnx.load(path, load_external_data=False)
    stored = model.graph.initializer[0].external_data
    merged = {entry.key: entry.value for entry in stored} | entries
    del stored[:]
    for key, value in merged.items():
        if value is not None:
            stored.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("one_file", [True, False])
def test_external_in_gives_external_out(case, tmp_path, one_file):
    path = save_pair(case, tmp_path / "in" / "model.onnx", all_tensors_to_one_file=one_file)
    out = tmp_path / "out.onnx"
    ampc("convert", path, "-o", out, *UNCHANGED)
    assert onnx.load(out) == onnx.load(path)
    assert (tmp_path / "out.onnx.data").stat().st_size == 4 * 4096 + 4 * SIZE
    large, small = onnx.load(out, load_external_data=False).graph.initializer
    entries = {entry.key: entry.value for entry in large.external_data}
    assert entries["location"] == "out.onnx.data" and int(entries["offset"]) % 4096 == 0
    assert small.data_location == TensorProto.DEFAULT and small.raw_data


def test_a_data_file_on_request_is_the_same_each_time(case, tmp_path):
    path, _ = case.save(tmp_path)
    for folder in (tmp_path / "a", tmp_path / "b"):
        folder.mkdir()
        ampc("convert", path, "-o", folder / "m.onnx", "--external-data", "w é.bin", *UNCHANGED)
        assert set(contents(folder)) == {"m.onnx", "w é.bin"}
        assert_same_model(folder / "m.onnx", case)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize("flags", [[], ["--external-data", "w.bin"]])
def test_narrowed_weights_are_rounded_as_numpy_does(tmp_path, rng, flags):
    weight = normal(rng, 1100, 1000)  # more than one piece
    g = Graph(17)
    g.proto.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=weight.shape)
    g.proto.initializer[0].float_data.extend(weight.ravel().tolist())
    path, _ = g.case(g.MatMul(g.input(normal(rng, 1, 1100)), "w")).save(tmp_path)
    ampc("convert", path, "-o", path, *flags)
    (stored,) = onnx.load(path).graph.initializer
    assert not stored.float_data
    assert stored.raw_data == weight.astype(np.float16).tobytes()


def test_the_input_pair_may_be_replaced(case, pair):
    for _ in range(2):
        ampc("convert", pair, "-o", pair, "--external-data", "weights.bin", *UNCHANGED)
        assert set(contents(pair.parent)) == {"model.onnx", "weights.bin"}
        assert_same_model(pair, case)


def test_offset_and_length_may_be_absent(case, pair):
    edit_entries(pair, offset=None, length=None)
    ampc("convert", pair, "-o", pair, *UNCHANGED)
    assert_same_model(pair, case)


@pytest.mark.parametrize(
    ("out", "data_name", "status", "words"),
    [
        ("out.onnx", "weights.bin", 1, "holds the weights of"),
        ("weights.bin", "w.bin", 1, "holds the weights of"),
        ("soft.onnx", "weights.bin", 1, "holds the weights of"),
        ("hard.onnx", "weights.bin", 1, "holds the weights of"),
        ("out.onnx", "model.onnx", 1, "is the input model"),
        ("out.onnx", "out.onnx", 2, "own name"),
        ("out.onnx", "../w.bin", 2, "plain file name"),
        ("out.onnx", "..", 2, "plain file name"),
        ("absent/out.onnx", "w.bin", 1, "No such file"),
    ],
)
def test_the_input_is_never_damaged(pair, out, data_name, status, words):
    folder = pair.parent
    (folder / "soft.onnx").symlink_to(pair)
    (folder / "hard.onnx").hardlink_to(pair)
    before = contents(folder)
    done = ampc("convert", pair, "-o", folder / out, "--external-data", data_name, status=status)
    assert words in done.stderr
    assert contents(folder) == before


def test_a_pair_cannot_go_to_a_pipe(pair, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    ampc_fails("needs regular files", "convert", pair, "-o", tmp_path / "pipe", *UNCHANGED)


@pytest.mark.parametrize("room", [100, 3000])
def test_a_full_disk_leaves_the_old_pair(pair, room):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    before = contents(pair.parent)
    arguments = ["convert", pair, "-o", pair, "--external-data", "weights.bin", *UNCHANGED]
    assert "File too large" in ampc(*arguments, status=1, preexec_fn=limit_file_size).stderr
    assert contents(pair.parent) == before


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": None}, "has no location"),
        ({"location": "absent.bin"}, "absent.bin: No such file"),
        ({"location": "../in/weights.bin"}, "the path has '..'"),
        ({"location": "."}, "model's folder"),
        ({"offset": 10**6}, "too short"),
        ({"offset": 2**64 - 1}, "too short"),
        ({"offset": 2**64}, "not a number of bytes"),
        ({"offset": -4}, "not a number of bytes"),
        ({"length": 8}, "its length is 8 bytes"),
    ],
)
def test_bad_entries(pair, entries, words):
    edit_entries(pair, **entries)
    ampc_fails(words, "inspect", pair)


def test_bad_data_files(pair):
    data = pair.parent / "weights.bin"
    data.write_bytes(data.read_bytes()[:-1])
    ampc_fails("too short", "inspect", pair)
    data.write_bytes(b"")
    ampc_fails("too short", "inspect", pair)
    data.write_text("version https://git-lfs.github.com/spec/v1\n")
    ampc_fails("Git LFS pointer", "inspect", pair)
    data.unlink()
    os.mkfifo(data)
    ampc_fails("not a regular file", "inspect", pair)


def test_a_model_on_a_pipe_has_no_folder(pair):
    done = ampc("inspect", "/dev/stdin", input=pair.read_bytes(), text=False, status=1)
    assert b"has no folder" in done.stderr
    with pair.open() as file:  # a plain file this time, but /dev is not its folder
        assert "has no folder" in ampc("inspect", "/dev/stdin", stdin=file, status=1).stderr


def test_data_stays_within_the_folder(pair, tmp_path):
    folder, outside = pair.parent, tmp_path / "inner" / "secret.bin"  # its name starts as "in" does
    outside.parent.mkdir()
    outside.write_bytes(bytes(10_000))
    edit_entries(pair, location=outside)
    ampc_fails("is absolute", "inspect", pair)
    (folder / "file").symlink_to(outside)
    (folder / "folder").symlink_to(outside.parent)
    for location in ("file", "folder/secret.bin"):
        edit_entries(pair, location=location)
        ampc_fails("leads out of the model's folder", "inspect", pair)

    (folder / "sub").mkdir()
    (folder / "sub" / "link").symlink_to("../weights.bin")
    edit_entries(pair, location="./sub/link")
    (tmp_path / "alias").symlink_to(folder)
    ampc("inspect", tmp_path / "alias" / pair.name)
    ampc("inspect", pair.name, cwd=folder)


def test_a_hugging_face_cache_works(case, tmp_path):
    snapshot, blobs = tmp_path / "snapshots" / "abc" / "onnx", tmp_path / "blobs"
    path = save_pair(case, snapshot / "model.onnx")
    blobs.mkdir()
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../../blobs/{number}")
    ampc("convert", path, "-o", tmp_path / "out.onnx", *UNCHANGED)
    assert_same_model(tmp_path / "out.onnx", case)

    # Only a model that is itself among the blobs may reach them.
    (snapshot / "planted.onnx").write_bytes(path.read_bytes())
    ampc_fails("leads out of the model's folder", "inspect", snapshot / "planted.onnx")
