"""seeds.py FOLDER TARGET...: writes each target's first inputs into FOLDER/TARGET/seeds, and the
files that it needs beside that folder."""

import dataclasses
import io
import random
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, numpy_helper

from contrib_cases import FORMS
from random_graphs import random_case
from support import NODE_TESTS, Const, Graph, ampc, f32, fed_inputs, node

LARGEST = 16384  # bytes; larger inputs are slow and reach nothing new


def random_models():
    return (random_case(random.Random(seed), size=4).model for seed in range(150))


def node_test_models():
    """Every operator. Small inputs become constants, so that sizes and indices get mutated."""
    for folder in sorted(NODE_TESTS.iterdir()):
        if "expanded" in folder.name:
            continue
        model = onnx.load(folder / "model.onnx")
        for i, declared in enumerate(fed_inputs(model)):
            data = (folder / "test_data_set_0" / f"input_{i}.pb").read_bytes()
            if i > 0 and len(data) < 200 and declared.type.HasField("tensor_type"):
                model.graph.initializer.append(onnx.TensorProto.FromString(data))
                model.graph.input.remove(declared)
        yield model


def contrib_models():
    """Floats are fed, so that the files are small, and integers are constants."""
    for form in FORMS.values():
        arrays = (x.value if isinstance(x, Const) else x for x in form.operands)
        operands = [x if x is None or x.dtype.kind == "f" else Const(x) for x in arrays]
        yield dataclasses.replace(form, operands=operands).case().model


def stored_in_other_ways(folder):
    """A weight in a data file, in a list of numbers, and as a sparse tensor."""
    weight = np.arange(16, dtype=np.float32).reshape(4, 4)
    (folder / "weights").write_bytes(weight.tobytes() * 2)
    g = Graph(17)
    case = g.case(g.MatMul(g.MatMul(g.MatMul(g.input(weight), weight), weight), weight))
    external, listed, dense = case.model.graph.initializer
    external_data_helper.set_external_data(external, "weights", 64, 64)
    external.ClearField("raw_data")
    listed.ClearField("raw_data")
    listed.float_data.extend(weight.flat)
    values, indices = numpy_helper.from_array(f32([1, 2]), dense.name), np.array([3, 9])
    sparse = onnx.helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [4, 4])
    case.model.graph.sparse_initializer.append(sparse)
    case.model.graph.initializer.remove(dense)
    return case.model


def inverted_residual():
    """Fusion makes a layer of each kind of it, which mutations of single nodes never reach."""
    g = Graph(17)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2], "dilations": [1, 1]}
    x = g.Relu(g.Conv(g.input(np.ones((2, 4, 9, 9), "f")), np.ones((32, 4, 1, 1), "f")))
    for _ in range(2):
        x = g.Relu(g.Conv(x, np.ones((32, 1, 3, 3), "f"), np.ones(32, "f"), group=32, **window))
    x = g.MaxPool(g.Conv(x, np.ones((4, 32, 1, 1), "f")), **window)
    return g.case(g.MatMul(x, np.ones((2, 8), "f"))).model


def models(folder):
    special = stored_in_other_ways(folder), inverted_residual()
    for model in (*special, *random_models(), *contrib_models(), *node_test_models()):
        yield model.SerializeToString()


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def data(folder):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    model = node("Identity", x).model
    model.graph.input[0].type.tensor_type.ClearField("shape")
    onnx.save(model, folder / "model.onnx")
    for array in (x, x.T, x.astype(">f8"), x[0, 0], x > 3, x[:0], x.astype(object)):
        for version in (1, 2, 3):
            yield saved(np.lib.format.write_array, array, (version, 0))
        yield saved(np.savez, array)
        yield saved(np.savez_compressed, a=array, **{model.graph.input[0].name: x})
        if array.dtype.isnative and array.dtype != object:
            yield numpy_helper.from_array(np.asarray(array)).SerializeToString()
    zipfile.ZIP64_LIMIT = 0
    yield saved(np.savez, x)


def fixed_model(folder):
    """A small model with a loop and a function, whose plan therefore has every kind of line."""
    for model in random_models():
        if model.functions and b"Loop" in (content := model.SerializeToString()):
            (folder / "model.onnx").write_bytes(content)
            return model
    raise AssertionError("the generator made no such model")


def policy(folder):
    first = fixed_model(folder).graph.node[0]
    yield b"dtype bf16\nopset 21\nhalf-inputs x,z\nhalf-outputs *"
    yield b"policy p=f16, compute=float16,o=F32\nthreads 2\nstrict true"
    yield b"policy half\nexternal-data weights\nplan plan.json"
    yield f"allow {first.op_type}\ndeny node:{first.name},Loop\nfollow NODE:[a-m]*_?".encode()


def plan(folder):
    fixed_model(folder)
    path = folder / "plan.json"
    for flags in ([], ["--dtype", "bf16"], ["--policy", "c=f32"], ["--half-inputs", "x"]):
        ampc("convert", folder / "model.onnx", "-o", folder / "out", "--save-plan", path, *flags)
        yield path.read_bytes()


def checkpoint(folder):
    x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(6, 2)
    g = Graph(17)
    product = g.MatMul(g.input(x, "x", ["N", 2]), x[:2])
    onnx.save(g.case(g.BatchNormalization(product, *x[4:], *x[4:])).model, folder / "model.onnx")
    np.savez(folder / "data.npz", x=x, target=-x)
    files = [folder / "model.onnx", "--data", folder / "data.npz", "-o", folder / "out"]
    for flags in (["--steps", 1], ["--steps", 3, "--policy", "f32"], ["--optimizer", "sgd"]):
        path = folder / "checkpoint"
        ampc("train", *files, "--loss", "mse", "--batch-size", 2, "--checkpoint", path, *flags)
        yield path.read_bytes()


TARGETS = {"convert": models, "run": models}
TARGETS |= {seeds.__name__: seeds for seeds in (checkpoint, data, plan, policy)}

if __name__ == "__main__":
    for target in sys.argv[2:]:
        seeds = Path(sys.argv[1], target, "seeds")
        seeds.mkdir(parents=True, exist_ok=True)
        for i, content in enumerate(TARGETS[target](seeds.parent)):
            if len(content) <= LARGEST:
                (seeds / str(i)).write_bytes(content)
