"""The pretrained models that models/fetch.py brings. Run with `tools/test tests/real -rP`."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, numpy_helper

import strict
from conversion import count_casts, interface
from support import ROOT, ampc, relative_error

REAL = ROOT / "models" / "real"
NAMES = [
    "minilm",
    "resnet18",
    "resnet50",
    "bert-base",
    "distilgpt2",
    "vit-base",
    "t5-small",
    "flan-t5-base",
    "whisper-tiny",
    "detr",
    "piper",
]
MOST_CASTS = {"resnet50": 4, "bert-base": 80}
SENSITIVE = ("Softmax", "Reduce", "Normalization", "GlobalAveragePool")


def tensors(folder, stem):
    paths = sorted(folder.glob(f"{stem}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return {t.name: numpy_helper.to_array(t) for t in map(onnx.load_tensor, paths)}


def worst_error(results, expected):
    return float(np.max([relative_error(*pair) for pair in zip(results, expected, strict=True)]))


class Real:
    """A model, its sample and its conversion to fp16."""

    def __init__(self, name, scratch):
        self.name, self.scratch = name, scratch
        self.path, self.sample = REAL / name / "model.onnx", REAL / name / "test_data_set_0"
        assert self.path.exists(), f"run: python models/fetch.py {name}"
        self.feeds = tensors(self.sample, "input")
        self.expected = list(tensors(self.sample, "output").values())
        self.mixed = scratch / "mixed.onnx"
        self.summary = json.loads(ampc("convert", self.path, "-o", self.mixed, "--json").stdout)

    def run(self, model, *flags, sample=None):
        result = self.scratch / "outputs.npz"
        ampc("run", model, "--input", sample or self.sample, "-o", result, *flags)
        return dict(np.load(result))

    def error(self, model, *flags):
        return worst_error(self.run(model, *flags).values(), self.expected)


@pytest.fixture(scope="module", params=NAMES)
def real(request, tmp_path_factory):
    model = Real(request.param, tmp_path_factory.mktemp(request.param))
    yield model
    model.mixed.unlink()


def test_it_converts_to_a_valid_model_of_half_the_size(real):
    onnx.checker.check_model(real.mixed, full_check=True)
    ort.InferenceSession(real.mixed, providers=["CPUExecutionProvider"])
    before, after = onnx.load(real.path), strict.typed(onnx.load(real.mixed))
    share = real.mixed.stat().st_size / real.path.stat().st_size
    casts = count_casts(after) - count_casts(before)
    print(f"{real.name}: size {share:.3f}, {casts} casts")
    assert share <= (0.55 if real.name == "piper" else 0.53)
    assert casts == real.summary["casts"] <= MOST_CASTS.get(real.name, casts)
    assert interface(onnx.load(real.mixed)) == interface(before)
    types = strict.element_types(after.graph)
    for node in after.graph.node:
        if any(word in node.op_type for word in SENSITIVE):
            assert types.get(node.output[0]) != TensorProto.FLOAT16, node.name


def test_converting_again_changes_nothing(real):
    again = real.scratch / "again.onnx"
    ampc("convert", real.mixed, "-o", again)
    assert again.read_bytes() == real.mixed.read_bytes()
    ampc("convert", real.path, "-o", again, "--deny", "node:*")
    assert onnx.load(again) == onnx.load(real.path)
    again.unlink()


def test_it_runs_in_fp32(real):
    error = real.error(real.path)
    print(f"{real.name}: fp32 run {error:.1e}")
    assert error <= 1e-4


def test_it_is_accurate_in_fp16(real):
    oracle = strict.run(onnx.load(real.mixed), real.feeds)
    rounded = list(real.run(real.mixed, "--strict").values())
    error, plain = worst_error(oracle, real.expected), real.error(real.mixed)
    disagreement = worst_error(rounded, oracle)
    print(f"{real.name}: oracle {error:.1e}, plain {plain:.1e}, strict off by {disagreement:.1e}")
    assert error <= 1e-2
    assert plain <= 1e-2
    # Two right roundings part ways at the first tie, and then differ as independent noise does.
    assert disagreement <= 2 * error


def test_it_converts_to_valid_bf16(real):
    result = real.scratch / "bf16.onnx"
    ampc("convert", real.path, "-o", result, "--dtype", "bf16")
    onnx.checker.check_model(result, full_check=True)
    assert result.stat().st_size <= 0.55 * real.path.stat().st_size
    result.unlink()


def test_no_reference_kernel_runs(real):
    for model in (real.path, real.mixed):
        flags = ["--input", real.sample, "--runs", 1, "--profile", "--json"]
        kernels = {
            row["kernel"] for row in json.loads(ampc("bench", model, *flags).stdout)["profile"]
        }
        assert not [kernel for kernel in kernels if "ref" in kernel]
    assert any("fp16 weights" in kernel for kernel in kernels)


def generate(step, feeds, count):
    """Greedy tokens after the sample's own, from a cache that starts empty."""
    feeds = {name: x[:, :, :0] if name.startswith("past") else x for name, x in feeds.items()}
    feeds["position_ids"] = np.zeros_like(feeds["input_ids"])
    feeds["attention_mask"] = np.ones_like(feeds["input_ids"])
    tokens = []
    for _ in range(count):
        outputs = step(feeds)
        feeds["input_ids"] = outputs.pop("logits")[:, -1:].argmax(-1)
        feeds["position_ids"] += 1
        feeds["attention_mask"] = np.pad(feeds["attention_mask"], [(0, 0), (0, 1)], "edge")
        feeds.update({n.replace("present", "past_key_values"): x for n, x in outputs.items()})
        tokens.append(feeds["input_ids"].tolist())
    return tokens


def test_distilgpt2_generates_the_tokens_of_onnxruntime(tmp_path):
    model = Real("distilgpt2", tmp_path)
    model.mixed.unlink()
    session = ort.InferenceSession(model.path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def peer_step(feeds):
        return dict(zip(names, session.run(None, feeds), strict=True))

    def own_step(feeds):
        np.savez(tmp_path / "step.npz", **feeds)
        return model.run(model.path, sample=tmp_path / "step.npz")

    assert generate(own_step, model.feeds, 32) == generate(peer_step, model.feeds, 32)
