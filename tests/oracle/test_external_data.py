"""Weights in data files: where they may be read from, and what writing may replace."""

import hashlib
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
        ("hard.onnx", "weights.bin", 1, "holds the weights of"),
        ("out.onnx", "model.onnx", 1, "is the input model"),
        ("out.onnx", "out.onnx", 2, "name the same file"),
        ("out.onnx", "../w.bin", 2, "plain file name"),
        ("out.onnx", "..", 2, "plain file name"),
        ("absent/out.onnx", "w.bin", 1, "No such file"),
    ],
)
def test_the_input_is_never_damaged(pair, out, data_name, status, words):
    folder = pair.parent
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


def put_in_cache(file, repository, where):
    """Leave the file "plain", or move it to the "own" blobs or on to the "shared" store."""
    digest, store = hashlib.sha256(file.read_bytes()).hexdigest(), repository.parent / "blobs"
    places = [repository / "blobs" / digest, store / digest[:2] / digest]
    for place in places[: ["plain", "own", "shared"].index(where)]:
        place.parent.mkdir(parents=True, exist_ok=True)
        file.rename(place)
        file.symlink_to(os.path.relpath(place, file.parent))
        file = place
    if where == "shared":
        (store / ".huggingface-shared-blobs").write_text("1\n")


def cached(case, tmp_path, model="own", data=("shared",), **options):
    repository = tmp_path / "hub" / "models--some--model"
    path = save_pair(case, repository / "snapshots" / "abc" / "onnx" / "model.onnx", **options)
    for i, file in enumerate(sorted(set(path.parent.iterdir()) - {path})):
        put_in_cache(file, repository, data[i % len(data)])
    put_in_cache(path, repository, model)
    return path


def blobs(tmp_path):
    return {
        path: path.read_bytes() for path in tmp_path.glob("hub/**/blobs/**/*") if path.is_file()
    }


@pytest.mark.parametrize("model", ["plain", "own", "shared"])
def test_a_hugging_face_cache_works(case, tmp_path, model):
    path = cached(case, tmp_path, model, ["shared", "own", "plain"], all_tensors_to_one_file=False)
    (tmp_path / "alias").symlink_to(path.parent)
    ampc("convert", tmp_path / "alias" / path.name, "-o", tmp_path / "out.onnx", *UNCHANGED)
    assert_same_model(tmp_path / "out.onnx", case)
    ampc("inspect", path.name, cwd=path.parent)


@pytest.mark.parametrize("in_cache", [False, True])
@pytest.mark.parametrize("links_data", [False, True])
def test_a_link_to_a_model_works(case, pair, tmp_path, in_cache, links_data):
    path = cached(case, tmp_path, "shared", ["own"]) if in_cache else pair
    for file in path.parent.iterdir() if links_data else [path]:
        (tmp_path / file.name).symlink_to(file)
    ampc("convert", tmp_path / path.name, "-o", tmp_path / "out.onnx", *UNCHANGED)
    assert_same_model(tmp_path / "out.onnx", case)


@pytest.mark.parametrize(
    "secret",
    [
        "secret",
        "hub/token",
        "hub/models--some--model/refs/main",
        "hub/models--other--model/blobs/00",
        "hub/blobs/00/00",  # which has no marker
        "elsewhere/blobs/00/00",
    ],
)
def test_a_cache_opens_no_other_file(case, tmp_path, secret):
    path, secret = cached(case, tmp_path, data=["own"]), tmp_path / secret
    (tmp_path / "elsewhere" / "blobs").mkdir(parents=True)
    (tmp_path / "elsewhere" / "blobs" / ".huggingface-shared-blobs").write_text("1\n")
    secret.parent.mkdir(parents=True, exist_ok=True)
    blob = (path.parent / "weights.bin").resolve()
    blob.rename(secret)
    blob.symlink_to(secret)
    ampc_fails("leads out of the model's folder", "inspect", path)


def test_a_link_named_blobs_is_no_cache(case, tmp_path):
    path = cached(case, tmp_path, "plain", ["own"])
    folder = path.parents[3] / "blobs"
    folder.rename(tmp_path / "blobs")
    folder.symlink_to(tmp_path / "blobs")
    ampc_fails("leads out of the model's folder", "inspect", path)


def test_only_a_model_of_the_cache_may_reach_its_blobs(case, tmp_path):
    path = cached(case, tmp_path)
    download = tmp_path / "download"
    download.mkdir()
    (download / "model.onnx").write_bytes(path.read_bytes())
    (download / "weights.bin").symlink_to(path.parent / "weights.bin")
    ampc_fails("leads out of the model's folder", "inspect", download / "model.onnx")


def test_a_linked_model_opens_no_other_file_beside_it(pair, tmp_path):
    (pair.parent / "secret").write_bytes(bytes(10_000))
    (tmp_path / "link").mkdir()
    (tmp_path / "link" / "model.onnx").symlink_to(pair)
    (tmp_path / "link" / "weights.bin").symlink_to(pair.parent / "secret")
    ampc_fails("leads out of the model's folder", "inspect", tmp_path / "link" / "model.onnx")


@pytest.mark.parametrize("where", ["own", "shared"])
def test_no_blob_is_ever_written(case, tmp_path, where):
    path = cached(case, tmp_path, where, [where])
    before, blob = blobs(tmp_path), path.resolve()
    ampc_fails("Hugging Face cache", "convert", path, "-o", blob, *UNCHANGED)
    (tmp_path / "mine.onnx").symlink_to(path)
    ampc("convert", path, "-o", tmp_path / "mine.onnx", *UNCHANGED)
    assert path.resolve() == blob
    ampc("convert", path, "-o", path, "--external-data", "weights.bin", *UNCHANGED)
    assert blobs(tmp_path) == before
    assert_same_model(path, case)
    assert_same_model(tmp_path / "mine.onnx", case)


@pytest.mark.parametrize("is_relative", [False, True])
def test_a_model_written_through_a_link_loads_by_both_paths(case, pair, tmp_path, is_relative):
    link, served = tmp_path / "links" / "out.onnx", tmp_path / "served" / "v1.onnx"
    link.parent.mkdir()
    served.parent.mkdir()
    link.symlink_to("../served/v1.onnx" if is_relative else served)
    for _ in range(2):
        ampc("convert", pair, "-o", link, *UNCHANGED)
        assert set(contents(served.parent)) == {"v1.onnx", "v1.onnx.data"}
        assert_same_model(served, case)
        ampc("convert", link, "-o", tmp_path / "again.onnx", *UNCHANGED)
        assert_same_model(tmp_path / "again.onnx", case)

    stale = link.with_name("v1.onnx.data")
    stale.unlink()
    stale.write_bytes(bytes(20_000))
    ampc_fails("remove one", "convert", pair, "-o", link, *UNCHANGED)


def test_the_input_pair_may_be_replaced_through_a_link(case, pair):
    link = pair.with_name("soft.onnx")
    link.symlink_to(pair)
    ampc("convert", pair, "-o", link, "--external-data", "weights.bin", *UNCHANGED)
    assert link.is_symlink()
    assert_same_model(pair, case)
