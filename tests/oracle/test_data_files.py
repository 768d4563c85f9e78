"""Inputs as users really save them, and outputs as NumPy and onnx read them."""

import io
import json
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import Graph, ampc, ampc_fails, assert_close, f32, normal

DTYPES = ["?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
X, Y = f32([[1, 2, 3], [4, 5, 6]]), f32([7, 8])


@pytest.fixture
def echo(tmp_path):
    """Save a model that returns each input as NAME_out."""

    def save(feeds):
        g = Graph()
        outputs = [
            g.Identity(g.input(v, name), outputs=[f"{name}_out"]) for name, v in feeds.items()
        ]
        onnx.save(g.case(*outputs).model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def run(model, data, **options):
    out = model.parent / "out.npz"
    ampc("run", model, "--input", data, "-o", out, **options)
    with np.load(out) as arrays:
        return {name.removesuffix("_out"): arrays[name] for name in arrays}


def assert_echoed(got, feeds):
    assert list(got) == list(feeds)
    assert_close(list(got.values()), list(feeds.values()), 0, 0)


def refused(words, model, data):
    return ampc_fails(words, "run", model, "--input", data, "-o", model.parent / "out.npz")


def npy_bytes(array, version=None):
    content = io.BytesIO()
    np.lib.format.write_array(content, array, version)
    return content.getvalue()


def npy_with_header(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


def save_tensors(folder, *tensors):
    folder.mkdir(exist_ok=True)
    for i, tensor in enumerate(tensors):
        onnx.save_tensor(tensor, folder / f"input_{i}.pb")
    return folder


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_npz_of_every_type_and_layout(echo, tmp_path, rng, save, byte_order, order):
    feeds = {f"/a/é.{code}": rng.integers(0, 100, (2, 3, 1, 5)).astype(code) for code in DTYPES}
    feeds |= {"scalar": f32(3), "empty": f32(np.zeros((2, 0))), "large": normal(rng, 700, 500)}
    stored = {n: a.astype(a.dtype.newbyteorder(byte_order), order) for n, a in feeds.items()}
    save(tmp_path / "in.npz", **stored)
    assert_echoed(run(echo(feeds), tmp_path / "in.npz"), feeds)


def test_zip64(echo, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        np.savez(tmp_path / "in.npz", x=X, y=Y)
    assert b"PK\6\6" in (tmp_path / "in.npz").read_bytes()
    assert_echoed(run(echo({"x": X, "y": Y}), tmp_path / "in.npz"), {"x": X, "y": Y})


@pytest.mark.parametrize(
    "content",
    [
        *(npy_bytes(X, (version, 0)) for version in (1, 2, 3)),
        npy_with_header('{"shape":(2L,3L),"fortran_order":False,"descr":"=f4"} \n', X.tobytes()),
    ],
    ids=["1", "2", "3", "handwritten and unaligned"],
)
def test_npy_versions(echo, tmp_path, content):
    (tmp_path / "in.npy").write_bytes(content)
    assert_echoed(run(echo({"x": X}), tmp_path / "in.npy"), {"x": X})


def test_unnamed_arrays_need_a_model_with_one_input(echo, tmp_path):
    np.savez(tmp_path / "in.npz", X)
    np.save(tmp_path / "in.npy", X)
    for path in (tmp_path / "in.npz", tmp_path / "in.npy"):
        model = echo({"x": X})
        assert_echoed(run(model, path), {"x": X})
        assert_echoed(run(model, "/dev/stdin", input=path.read_bytes(), text=False), {"x": X})
        refused("the model takes 2 inputs", echo({"x": X, "y": Y}), path)


def test_a_folder_of_named_arrays(echo, tmp_path):
    feeds = {"0": X, "1": Y}
    (tmp_path / "in").mkdir()
    for name, array in feeds.items():
        np.save(tmp_path / "in" / f"{name}.npy", array)
    (tmp_path / "in" / "._0.npy").write_bytes(b"as macOS leaves them")
    assert_echoed(run(echo(feeds), tmp_path / "in"), feeds)


def test_pb_files_go_by_name_and_else_by_position(echo, tmp_path):
    feeds = {f"x{i}": f32([i]) for i in range(12)}
    model = echo(feeds)
    by_name = [numpy_helper.from_array(feeds[name], name) for name in reversed(feeds)]
    assert_echoed(run(model, save_tensors(tmp_path / "in", *by_name)), feeds)
    by_position = [numpy_helper.from_array(array, "other") for array in feeds.values()]
    assert_echoed(run(model, save_tensors(tmp_path / "in", *by_position)), feeds)

    nameless = numpy_helper.from_array(X)
    refused("at position 12", model, save_tensors(tmp_path / "in", *by_position, nameless))
    refused("gives 'x11' twice", model, save_tensors(tmp_path / "twice", *[by_name[0]] * 2))


def test_positions_skip_defaults_and_names_do_not(echo, tmp_path):
    path = echo({"y": Y, "x": X})
    model = onnx.load(path)
    model.graph.initializer.append(numpy_helper.from_array(Y, "y"))
    onnx.save(model, path)
    folder = save_tensors(tmp_path / "in", numpy_helper.from_array(X))
    assert_echoed(run(path, folder), {"y": Y, "x": X})
    save_tensors(folder, numpy_helper.from_array(X), numpy_helper.from_array(-Y, "y"))
    assert_echoed(run(path, folder), {"y": -Y, "x": X})


def test_typed_fields_are_decoded(echo, tmp_path):
    def extremes(dtype):
        if dtype.kind == "b":
            return np.array([True, False, True])
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        return np.array([limits.min, 1, limits.max], dtype)

    feeds = {code: extremes(np.dtype(code)) for code in DTYPES}
    tensors = [
        helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(array.dtype), [3], array)
        for name, array in feeds.items()
    ]
    assert not any(tensor.raw_data for tensor in tensors)
    assert_echoed(run(echo(feeds), save_tensors(tmp_path / "in", *tensors)), feeds)


TENSOR = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(TENSOR)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (SEQUENCE, [X, Y]),
        (SEQUENCE, []),
        (helper.make_optional_type_proto(TENSOR), X),
        (helper.make_optional_type_proto(TENSOR), None),
        (helper.make_optional_type_proto(SEQUENCE), [Y, X]),
        (helper.make_optional_type_proto(SEQUENCE), None),
    ],
)
def test_sequences_and_optionals(kind, value):
    g = Graph()
    assert_close(g.case(g.Identity(g.input(value, kind=kind))).run(), [value], 0, 0)


def test_several_samples_of_any_form(echo, tmp_path):
    model, samples = echo({"x": Y}), tmp_path / "samples"
    samples.mkdir()
    np.savez(samples / "s10.npz", x=Y + 10)
    save_tensors(samples / "s2", numpy_helper.from_array(Y + 2))
    (samples / "s3").mkdir()
    np.save(samples / "s3" / "x.npy", Y + 3)
    np.save(samples / "s4.npy", Y + 4)
    (samples / "README").write_text("not a sample")
    report = ampc("run", model, "--input", samples, "-o", tmp_path / "out", "--json").stdout
    written = [Path(sample["path"]) for sample in json.loads(report)["samples"]]
    assert [path.name for path in written] == ["s2", "s3", "s4.npz", "s10.npz"]
    got = [numpy_helper.to_array(onnx.load_tensor(path / "output_0.pb")) for path in written[:2]]
    got += [np.load(path)["x_out"] for path in written[2:]]
    assert_close(got, [Y + 2, Y + 3, Y + 4, Y + 10], 0, 0)


def test_a_model_without_inputs_takes_an_empty_folder():
    g = Graph()
    assert_close(g.case(g.Neg(X)).run(), [-X], 0, 0)


def test_outputs_in_each_form(echo, tmp_path):
    array = X.astype(ml_dtypes.bfloat16)
    model = echo({"x": array})
    data = save_tensors(tmp_path / "in", numpy_helper.from_array(array))
    for out in ("out.npy", "out.npz", "again.npz", "out"):
        ampc("run", model, "--input", data, "-o", tmp_path / out)
    assert (tmp_path / "out.npy").read_bytes() == npy_bytes(X)
    assert_close(np.load(tmp_path / "out.npz")["x_out"], X, 0, 0)
    assert (tmp_path / "out.npz").read_bytes() == (tmp_path / "again.npz").read_bytes()
    assert onnx.load_tensor(tmp_path / "out/output_0.pb") == numpy_helper.from_array(array, "x_out")


@pytest.mark.parametrize(
    ("out", "words"),
    [("old.npy", "has 2 outputs"), ("old.npz", "is a sequence"), ("old", "cannot make the folder")],
)
def test_an_output_that_cannot_be_written_leaves_the_old_one(tmp_path, out, words):
    g = Graph()
    x = g.input(X)
    model, data = g.case(g.Identity(x), g.SequenceConstruct(x)).save(tmp_path)
    (tmp_path / out).write_bytes(b"old")
    ampc_fails(words, "run", model, "--input", data, "-o", tmp_path / out)
    assert (tmp_path / out).read_bytes() == b"old"


def header_for(shape):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


BAD_ARRAYS = {
    "pickled": npy_bytes(np.array([{}], object)),
    "structured": npy_bytes(np.zeros(2, "f4,i4")),
    "'<U1' is not": npy_bytes(np.array(["a"])),
    "save it as float32": npy_bytes(X.astype(ml_dtypes.bfloat16)),
    "version 4": b"\x93NUMPY\4\0",
    "has 25 bytes of data": npy_bytes(X) + b"\0",
    "header is malformed": header_for((-1,)),
    "too large": header_for((10**30,)),
    "more than 12 dimensions": header_for((1,) * 13),
    "is not an .np": b"1,2,3\n",
}


@pytest.mark.parametrize("words", BAD_ARRAYS)
def test_bad_arrays(echo, tmp_path, words):
    model = echo({"x": X})
    (tmp_path / "in.npy").write_bytes(BAD_ARRAYS[words])
    assert "in.npy: " in refused(words, model, tmp_path / "in.npy")
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("x.npy", BAD_ARRAYS[words])
    assert "in.npz: array 'x': " in refused(words, model, tmp_path / "in.npz")


def test_files_that_hold_no_data(echo, tmp_path):
    model, data = echo({"x": X}), tmp_path / "in.npz"
    refused("No such file", model, data)
    data.write_bytes(b"")
    refused("is empty", model, data)
    data.write_text("version https://git-lfs.github.com/spec/v1\n")
    refused("Git LFS pointer", model, data)
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("archive/data.pkl", "x")
    refused("torch.save", model, data)
    (tmp_path / "nothing").mkdir()
    refused("holds no input_N.pb", model, tmp_path / "nothing")


def test_a_damaged_npz_is_noticed(echo, tmp_path):
    model, data = echo({"x": X}), tmp_path / "in.npz"
    np.savez(data, x=X)
    data.write_bytes(data.read_bytes().replace(X.tobytes(), (-X).tobytes()))
    refused("CRC", model, data)
    for claimed, words in [(10, "damaged"), (10**6, "damaged"), (2**40, "more than 32 GiB")]:
        with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x.npy", npy_bytes(X))
            archive.getinfo("x.npy").file_size = claimed
        refused(words, model, data)


@pytest.mark.parametrize("name", ["in.npy", "in.npz", "input_0.pb"])
def test_truncation_anywhere_is_refused(echo, tmp_path, name):
    model = echo({"x": X})
    np.save(tmp_path / "in.npy", X)
    np.savez(tmp_path / "in.npz", x=X)
    save_tensors(tmp_path, numpy_helper.from_array(X, "x"))
    content = (tmp_path / name).read_bytes()
    for size in range(0, len(content), 1 + len(content) // 50):
        (tmp_path / name).write_bytes(content[:size])
        refused(f"{name}: ", model, tmp_path / name)
