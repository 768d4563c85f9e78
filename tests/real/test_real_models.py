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
BEYOND_REPAIR = {"piper"}  # without data; docs/results.md says why
MOST_CASTS = {"resnet50": 4, "bert-base": 80}
RULES = {"piper": ["--deny", "node:/enc_p/*"]}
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
        self.summary = self.convert(self.mixed)

    def convert(self, result, *flags):
        done = ampc("convert", self.path, "-o", result, "--json", *flags, timeout=3600)
        return json.loads(done.stdout)

    def calibrate(self, result, *flags):
        return self.convert(result, "--calibrate", REAL / self.name / "calibration", *flags)

    def oracle_errors(self, model, part):
        """The strict oracle's error on each sample of a folder whose output lengths agree."""
        samples = [dict(np.load(path)) for path in sorted((REAL / self.name / part).iterdir())]
        sessions = (strict.session(onnx.load(path)) for path in (model, self.path))
        results, references = ([session.run(None, s) for s in samples] for session in sessions)
        pairs = zip(results, references, strict=True)
        errors = [worst_error(a, b) for a, b in pairs if a[0].shape == b[0].shape]
        assert len(errors) >= len(samples) / (2 if self.name == "piper" else 1)
        print(f"{self.name}: {max(errors):.1e} on {len(errors)} of {len(samples)} in {part}")
        return errors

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
    assert share <= (0.55 if real.name == "piper" else 0.51)
    assert casts == real.summary["casts"] <= MOST_CASTS.get(real.name, casts)
    assert interface(onnx.load(real.mixed)) == interface(before)
    types = strict.element_types(after.graph)
    for node in after.graph.node:
        if any(word in node.op_type for word in SENSITIVE):
            assert types.get(node.output[0]) != TensorProto.FLOAT16, node.name


def test_converting_again_changes_nothing(real):
    again = real.scratch / "again.onnx"
    if not real.summary["probe"]["promoted_nodes"]:  # a second search may end elsewhere
        ampc("convert", real.mixed, "-o", again)
        assert again.read_bytes() == real.mixed.read_bytes()
    ampc("convert", real.path, "-o", again, "--deny", "node:*")
    assert onnx.load(again) == onnx.load(real.path)
    again.unlink()


def test_the_probe_gives_the_same_bytes_on_any_threads_and_adds_under_1_percent(real):
    other = real.scratch / "other.onnx"
    real.convert(other, "--threads", 3)
    assert other.read_bytes() == real.mixed.read_bytes()
    assert real.summary["size_after"] <= 1.01 * real.convert(other, "--no-probe")["size_after"]
    other.unlink()


def test_without_data_it_is_accurate_on_real_samples_or_says_that_it_is_not(real):
    is_accurate = all(error <= 1e-2 for error in real.oracle_errors(real.mixed, "held_out"))
    warnings = real.summary["probe"]["warnings"]
    assert is_accurate == (not warnings) == (real.name not in BEYOND_REPAIR)
    nodes = {node.name for node in onnx.load(real.path).graph.node}
    assert all(warning["node"] in nodes for warning in warnings)


def test_every_product_of_flan_t5_stays_in_fp16(tmp_path):
    model = Real("flan-t5-base", tmp_path)
    graph = strict.typed(onnx.load(model.mixed)).graph
    model.mixed.unlink()
    types = strict.element_types(graph)
    products = {types[n.output[0]] for n in graph.node if n.op_type in ("MatMul", "Gemm")}
    assert products == {TensorProto.FLOAT16} and model.summary["rescaled"] > 0


def test_kokoro_is_named_as_unstable(tmp_path):
    model = Real("kokoro", tmp_path)
    (warning,) = model.summary["probe"]["warnings"]
    assert warning["op"] == "Sin" and model.summary["probe"]["chaotic"]
    arguments = [model.path, model.mixed, "--input", model.sample, "--quick", "--json"]
    assert json.loads(ampc("check", *arguments, status=3, timeout=600).stdout)["chaotic"]
    model.mixed.unlink()


def test_it_runs_in_fp32(real):
    error = real.error(real.path)
    print(f"{real.name}: fp32 run {error:.1e}")
    assert error <= 1e-4


def test_it_is_accurate_in_fp16(real):
    mixed = real.scratch / "ruled.onnx"
    real.convert(mixed, *RULES.get(real.name, []))
    oracle = strict.run(onnx.load(mixed), real.feeds)
    rounded = list(real.run(mixed, "--strict").values())
    error, plain = worst_error(oracle, real.expected), real.error(mixed)
    mixed.unlink()
    disagreement = worst_error(rounded, oracle)
    print(f"{real.name}: oracle {error:.1e}, plain {plain:.1e}, strict off by {disagreement:.1e}")
    assert error <= 1e-2
    assert plain <= 1e-2
    # Two right roundings part ways at the first tie, and then differ as independent noise does.
    assert disagreement <= 2 * error


@pytest.fixture(scope="module")
def calibrated(real):
    """The summary, and the errors on samples that ampc has not seen."""
    result = real.scratch / "calibrated.onnx"
    # Piper's error varies too much between sentences for 8 to foretell it without a margin.
    summary = real.calibrate(result, *(["--tolerance", 6.25e-3] if real.name == "piper" else []))
    onnx.checker.check_model(result, full_check=True)
    errors = real.oracle_errors(result, "held_out")
    result.unlink()
    return summary, errors


def test_calibrated_it_is_accurate_on_held_out_samples(real, calibrated):
    assert all(error <= 1e-2 for error in calibrated[1])


def test_calibrated_it_keeps_most_weights_in_half(real, calibrated):
    weights = calibrated[0]["weight_elements"]
    # The rounding of Piper's text encoder's weights alone misses 1e-2.
    assert weights["half"] >= (1 if real.name == "piper" else 9) * weights["fp32"]


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_half_the_plain_error_is_met(name, tmp_path):
    model = Real(name, tmp_path)
    tolerance = max(model.oracle_errors(model.mixed, "calibration")) / 2
    weights = model.calibrate(model.mixed, "--tolerance", tolerance)["weight_elements"]
    assert all(error <= tolerance for error in model.oracle_errors(model.mixed, "calibration"))
    assert weights["half"] >= 9 * weights["fp32"]


def test_it_converts_to_valid_bf16(real):
    result = real.scratch / "bf16.onnx"
    ampc("convert", real.path, "-o", result, "--dtype", "bf16")
    onnx.checker.check_model(result, full_check=True)
    assert result.stat().st_size <= 0.55 * real.path.stat().st_size
    result.unlink()


def test_no_reference_kernel_runs(real):
    for model in (real.path, real.mixed):
        flags = ["--input", real.sample, "--runs", 1, "--profile", "--json"]
        rows = json.loads(ampc("bench", model, *flags).stdout)["profile"]
        assert not [row for row in rows if "ref" in row["kernel"]]
    assert any("fp16 weights" in row["kernel"] for row in rows if row["op"] != "Gather")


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
