"""ampc.InferenceSession, held against onnxruntime's by running the same code on both."""

import ctypes
import gc
import logging
import os
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from installation import DIGITS, SAMPLE, call
from support import ROOT, assert_close, f32, i64, normal, relative_error

FEED = {"image": np.load(SAMPLE)["image"]}
X = f32([1, -2])


def parsed(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 18, "mine": 1]>' + graph)


def model(graph: str) -> bytes:
    return parsed(graph).SerializeToString()


def table_model(value: float, rows: int) -> bytes:
    proto = parsed("g(int64[N] i) => (float[N, 256] y) { y = Gather(table, i) }")
    table = np.full((rows, 256), value, np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    return proto.SerializeToString()


PAIR = model("g(float[N] x) => (float[N] y, float[N] z) { y = Neg(x) z = Relu(x) }")
KINDS = model("""
    g(float[N, ?, 2] x, int64 k, float[] any, float[2] w, seq(double[3]) s, optional(uint8[2]) o,
      optional(seq(bool[M])) os, float16[N] h)
    => (float[N, ?, 2] y, int64 m, seq(double[3]) t, bool has, float16[N] g, optional(uint8[2]) p)
    <float[2] w = {1, 2}> {
        y = Add(x, w)  m = Neg(k)  t = Identity(s)  has = OptionalHasElement(o)  g = Identity(h)
        p = Identity(o)
    }""")
KINDS_FEED = {
    "x": f32([[[3, 4]]]),
    "k": i64(5),
    "any": X,
    "s": [np.ones(3), np.zeros(3)],
    "o": np.uint8([1, 2]),
    "h": np.float16([7]),
}
ENDLESS = model("""
    g(int64 turns) => (float[1] y) <bool go = {1}, float[1] zero = {0}, float[1] one = {1}> {
        y = Loop(turns, go, zero) <body = b(int64 i, bool c, float[1] a) => (bool d, float[1] e) {
            d = Identity(c)  e = Add(a, one)
        }>
    }""")


@pytest.fixture
def both(package):
    """What a function of the module gives for ampc, and for onnxruntime."""
    return lambda function: (function(package), function(onnxruntime))


def configured(ort, **settings):
    options = ort.SessionOptions()
    for key, value in settings.items():
        setattr(options, key, value)
    return options


def resident_megabytes() -> float:
    """Without what earlier tests have left for Python or malloc to free."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


@pytest.mark.parametrize("form", [str, lambda p: p, lambda p: p.read_bytes()])
def test_a_service_gets_the_same_answers(both, form):
    def serve(ort):
        options = configured(
            ort,
            intra_op_num_threads=1,
            inter_op_num_threads=2,
            enable_cpu_mem_arena=False,
            execution_mode=ort.ExecutionMode.ORT_PARALLEL,
            graph_optimization_level=ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
        )
        providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
        session = ort.InferenceSession(
            path_or_bytes=form(DIGITS), sess_options=options, providers=providers
        )
        facts = session.get_providers(), session.get_provider_options(), ort.get_device()
        private = session._model_path, session._model_bytes
        outputs = session.run(output_names=None, input_feed=FEED, run_options=ort.RunOptions())
        return outputs, facts, private, session.get_session_options().inter_op_num_threads

    ours, theirs = both(serve)
    assert_close(ours[0], theirs[0], 1e-4, 1e-6)
    assert ours[1:] == theirs[1:]


def test_enums_and_defaults_are_onnxruntimes(package, both):
    assert package.onnxruntime.__version__ == onnxruntime.__version__
    for enum in "GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder":
        ours, theirs = (getattr(ort, enum).__members__ for ort in (package, onnxruntime))
        assert dict(ours) == {name: int(value) for name, value in theirs.items()}
    for ours, theirs in both(lambda ort: ort.SessionOptions()), both(lambda ort: ort.RunOptions()):
        for name in dir(theirs):
            if not name.startswith("_") and not callable(value := getattr(theirs, name)):
                assert getattr(ours, name) == getattr(value, "value", value), name
        with pytest.raises(AttributeError):
            ours.intra_op_threads = 1
    assert set(package.onnxruntime.__all__) <= set(package.__all__)
    assert set(package.onnxruntime.__all__) - set(dir(onnxruntime)) == {"replace_onnxruntime"}


@pytest.mark.parametrize("sizes", [{}, {"N": 1}])
def test_inputs_and_outputs_are_described_alike(both, sizes):
    def describe(ort):
        options = configured(ort, log_severity_level=3)
        for name, size in sizes.items():
            options.add_free_dimension_override_by_name(name, size)
        s = ort.InferenceSession(KINDS, options)
        s.get_inputs()[0].shape[0] = 99  # which changes a copy
        groups = s.get_inputs(), s.get_overridable_initializers(), s.get_outputs()
        return [[(a.name, a.type, a.shape, str(a)) for a in group] for group in groups]

    ours, theirs = both(describe)
    assert ours == theirs


@pytest.mark.parametrize("version", [None, 0, 7, -3])
def test_metadata_is_read_alike(package, both, version):
    proto = onnx.load_from_string(PAIR)
    if version is not None:
        proto.model_version, proto.producer_name, proto.domain = version, "maker", "org.example"
        proto.doc_string, proto.graph.doc_string = "Two\nlines", "The graph"
        onnx.helper.set_model_props(proto, {"letters": "a\0b\n\x9b字" * 5000, "": "", 'q"': "1"})
    keys = [key for key in dir(onnxruntime.ModelMetadata) if not key.startswith("_")]
    ours, theirs = both(lambda ort: ort.InferenceSession(proto.SerializeToString()).get_modelmeta())
    assert len(keys) == 7
    assert [getattr(ours, key) for key in keys] == [getattr(theirs, key) for key in keys]
    assert package.convert(proto, probe=False).metadata() == package.Model(proto).metadata()


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (None, {}),
        ([], {"w": f32([10, 20]), "unknown": None}),
        (["m", "y", "m"], {"x": [[[1, 2]], [[3, 4.5]]]}),
        (("has", "p"), {"o": None}),
        (["y", "t"], {"x": np.ones((2, 3, 1), "f").T.repeat(2, 0), "s": []}),
        (["y", "m"], {"x": np.ones((0, 1, 2), "f"), "k": np.array(4, np.longlong)}),
    ],
)
def test_feeds_and_names_mean_the_same(both, names, changes):
    def run(ort):
        session = ort.InferenceSession(KINDS, configured(ort, log_severity_level=3))
        return session.run(names, KINDS_FEED | changes)

    assert_close(*both(run), 0, 0)


def test_a_list_of_one_may_feed_a_scalar(both):
    scale = model("g(float[N] x, float k) => (float[N] y) { y = Mul(x, k) }")
    assert_close(*both(lambda o: o.InferenceSession(scale).run(None, {"x": X, "k": f32([3])})))


def run_on(graph, names, feed):
    return lambda ort: ort.InferenceSession(graph).run(names, feed)


def fixed_size(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("N", 3)
    ort.InferenceSession(PAIR, options).run(None, {"x": X})


ADD = model("g(float[N] x, float[M] z) => (float[N] y) { y = Add(x, z) }")
MISTAKES = {
    "no file": (lambda ort: ort.InferenceSession(DIGITS.with_name("none.onnx")), "none.onnx"),
    "no model": (lambda ort: ort.InferenceSession(SAMPLE), "digits.npz"),
    "cut short": (lambda ort: ort.InferenceSession(PAIR[:20]), "truncated"),
    "a number": (lambda ort: ort.InferenceSession(3), "not int"),
    "operator": (run_on(model("g(float x) => (float y) { y = Nope(x) }"), None, {}), "Nope"),
    "custom": (run_on(model("g(float x) => (float y) { y = mine.Op(x) }"), None, {}), "Op"),
    "missing": (run_on(PAIR, None, {}), "'x'"),
    "none": (run_on(PAIR, None, {"x": None}), "'x'"),
    "extra": (run_on(PAIR, None, {"x": X, "e": X}), "'e'"),
    "type": (run_on(PAIR, None, {"x": np.ones(2)}), r"tensor\(double\)"),
    "rank": (run_on(PAIR, None, {"x": X[None]}), r"\[1, 2\]"),
    "words": (run_on(PAIR, None, {"x": ["a"]}), "'x'"),
    "fixed size": (fixed_size, r"\[3\]"),
    "output": (run_on(PAIR, ["q"], {"x": X}), "'q'"),
    "one name": (run_on(PAIR, "y", {"x": X}), "list"),
    "broadcast": (run_on(ADD, None, {"x": X, "z": f32([1, 2, 3])}), "Add"),
    "index": (run_on(table_model(1, 2), None, {"i": [5]}), "Gather"),
    "entry": (lambda ort: ort.SessionOptions().get_session_config_entry("key"), "'key'"),
    "device": (lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda"), "'cuda'"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_what_catches_onnxruntimes_error_catches_ours(package, name):
    mistake, words = MISTAKES[name]
    with pytest.raises(Exception, match=r"\w") as theirs:
        mistake(onnxruntime)
    kind = theirs.type
    if kind.__module__ != "builtins":
        kind = getattr(package.capi.onnxruntime_pybind11_state, kind.__name__)
    with pytest.raises(kind, match=words):
        mistake(package)


def test_a_provider_that_is_missing_is_warned_of(both):
    def providers(ort):
        with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
            session = ort.InferenceSession(PAIR, providers=["CUDAExecutionProvider"])
        with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
            session.set_providers(["CUDAExecutionProvider", "CPUExecutionProvider"], [{}, {}])
        return session.get_providers()

    assert both(providers) == (["CPUExecutionProvider"],) * 2


def test_no_setting_is_dropped_in_silence(package):
    options = configured(package, enable_profiling=True, optimized_model_filepath="fast.onnx")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
    run = package.RunOptions()
    run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    run.add_run_config_entry("gpu_graph_id", "1")
    with pytest.warns(UserWarning) as caught:
        package.InferenceSession(PAIR, options, novelty=1).run(None, {"x": X}, run)
    expected = "profiling", "fast.onnx", "DATA_BATCH", "denormal", "novelty", "gpu_graph_id"
    for word, warning in zip(expected, caught, strict=True):
        assert word in str(warning.message) and warning.filename == __file__
    with pytest.raises(package.Error, match=r"custom operators from ops\.so"):
        options.register_custom_ops_library("ops.so")
    with pytest.raises(package.Error, match="weight 'w'"):
        options.add_initializer("w", package.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(TypeError, match="not onnxruntime"):
        package.InferenceSession(PAIR, onnxruntime.SessionOptions())


def test_the_thread_count_is_honoured(site):
    script = f"""
import ampc as ort, numpy, os
for count in 1, 3:
    options = ort.SessionOptions()
    options.intra_op_num_threads = count
    session = ort.InferenceSession({str(DIGITS)!r}, options)
    session.run(None, dict(image=numpy.ones((512, 1, 8, 8), "f4")), ort.RunOptions())
    print(len(os.listdir("/proc/self/task")))
"""
    assert call(sys.executable, "-c", script, env={"PYTHONPATH": str(site)}).split() == ["1", "3"]


@pytest.mark.parametrize("size", [4, 1 << 16])
def test_outputs_are_writable_and_independent(package, size):
    aliases = "g(float[N] x) => (float[N] a, float[N] b, float[N] c, float[N] x) "
    session = package.InferenceSession(model(aliases + "{ a = Neg(x) b = Identity(a) c = Abs(x) }"))
    x = np.ones(size, np.float32)
    kept = session.run(["b"], {"x": x}) + session.run(["a", "b", "a", "x"], {"x": x})
    for i, output in enumerate(kept):
        output += i
    session.run(None, {"x": x * 9})
    del session
    assert [set(output) for output in (x, *kept)] == [{1}, {-1}, {0}, {1}, {2}, {5}]


def test_keeping_one_output_does_not_keep_the_others(package):
    session = package.InferenceSession(
        model("""g(float[N] x, int64[2] size) => (float[N] small, float[M, N] large) {
            small = Neg(x)  large = Expand(x, size) }""")
    )
    feed = {"x": np.ones(1 << 15, np.float32), "size": i64([64, 1])}  # 8 MB
    session.run(None, feed)
    before = resident_megabytes()
    kept = [session.run(None, feed)[0] for _ in range(20)]
    assert resident_megabytes() - before < 30
    assert all(set(output) == {-1} for output in kept)


@pytest.mark.parametrize("asker", ["nobody", "session", "run"])
def test_the_workspace_is_given_back_on_request(package, asker):
    graph = "g(float[1] x, int64[1] n) => (float[1] y) { a = Expand(x, n) y = ReduceSum(a) }"
    options, run = configured(package, enable_cpu_mem_arena=asker != "session"), None
    if asker == "run":
        run = package.RunOptions()
        run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session = package.InferenceSession(model(graph), options)
    before = resident_megabytes()
    assert session.run(None, {"x": [1], "n": [1 << 24]}, run)[0] == 1 << 24
    assert (resident_megabytes() - before > 40) == (asker == "nobody")


@pytest.mark.parametrize("policy", ["p=f16,c=f16,o=f32", "f16", "bf16"])
def test_the_policy_changes_the_precision_but_no_type(package, both, policy, monkeypatch, caplog):
    monkeypatch.setenv("AMPC_POLICY", policy)
    ours, theirs = both(lambda o: o.InferenceSession(DIGITS, configured(o, log_severity_level=4)))
    assert caplog.messages == [f"converting the model for AMPC_POLICY={policy}"]
    assert list(map(str, ours.get_outputs())) == list(map(str, theirs.get_outputs()))
    (got,), (want,) = ours.run(None, FEED), theirs.run(None, FEED)
    assert got.dtype == np.float32
    assert 1e-6 < relative_error(got, want) < (2e-2 if policy == "bf16" else 2e-3)
    # Not by way of a half output, which would overflow.
    assert_close(package.InferenceSession(PAIR).run(["y"], {"x": [1e6]}), [f32([-1e6])], 0, 0)


def test_the_log_severity_quietens_notes(package, caplog):
    loose = model("g(float[N] x, float[N] z) => (float[N] y) { y = Add(x, z) }")
    caplog.set_level(logging.INFO, "ampc")
    for severity in -1, 3:
        options = configured(package, log_severity_level=severity)
        package.InferenceSession(loose, options).run(None, {"x": X, "z": [1]})
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


def test_threads_share_a_session(package, rng):
    session = package.InferenceSession(DIGITS)
    feeds = [{"image": normal(rng, 1 + i % 5, 1, 8, 8)} for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    assert_close(results, [session.run(None, feed) for feed in feeds], 0, 0)


def test_another_thread_may_terminate_a_run(package):
    session, options = package.InferenceSession(ENDLESS), package.RunOptions()
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with pytest.raises(package.capi.onnxruntime_pybind11_state.Fail, match="cancel"):
        session.run(None, {"turns": i64(1 << 30)}, options)
    options.terminate = False
    assert_close(session.run(None, {"turns": i64(3)}, options), [f32([3])])


def test_run_async_calls_back(package):
    session, answers = package.InferenceSession(PAIR), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "mine")
    outputs, *rest = answers.get(timeout=60)
    assert_close(outputs, [-X])
    assert rest == ["mine", ""]
    session.run_async(["q"], {"x": X}, lambda *answer: answers.put(answer), None)
    assert "no output 'q'" in answers.get(timeout=60)[2]


def test_values_and_bindings_work_alike(both):
    def bind(ort):
        session, x, y = ort.InferenceSession(PAIR), X.copy(), np.zeros(2, np.float32)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        x *= 2
        session.run_with_iobinding(binding)
        arrays = [*binding.copy_outputs_to_cpu(), y.copy()]

        value = ort.OrtValue.ortvalue_from_numpy(x)
        target = ort.OrtValue.ortvalue_from_shape_and_type([2], np.float32)
        binding.clear_binding_outputs()
        binding.bind_ortvalue_input("x", value)
        binding.bind_ortvalue_output("y", target)
        value.update_inplace(f32([5, 6]))
        session.run_with_iobinding(binding)
        (z,) = session.run_with_ort_values(["z"], {"x": value})
        arrays += [target.numpy().copy(), z.numpy(), x, *session.run(["y"], {"x": value})]

        binding.bind_cpu_input("x", f32([1, 2, 3]))
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
        return arrays, (z.shape(), z.data_type(), z.element_type(), z.device_name(), z.is_tensor())

    ours, theirs = both(bind)
    assert_close(ours[0], theirs[0], 0, 0)
    assert ours[1] == theirs[1]


def test_a_file_that_is_written_over_never_changes_an_answer(package, tmp_path):
    path, feed, ones = tmp_path / "model.onnx", {"i": [1]}, [np.ones((1, 256), np.float32)]
    path.write_bytes(table_model(1, 64))
    small = package.InferenceSession(path)
    path.write_bytes(table_model(1, 33 << 10))
    assert_close(small.run(None, feed), ones)

    large = package.InferenceSession(path)
    moved = path.rename(tmp_path / "old.onnx")
    path.write_bytes(table_model(2, 64))
    assert_close(large.run(None, feed), ones)
    moved.write_bytes(table_model(2, 64))
    with pytest.raises(package.Error, match="changed in place"):
        large.run(None, feed)


def test_external_data_is_found(both, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load(DIGITS), path, save_as_external_data=True, location="weights")
    assert_close(*both(lambda ort: ort.InferenceSession(path).run(None, FEED)), 1e-4, 1e-6)


def test_it_takes_onnxruntimes_place_on_request(site, package):
    script = f"""
import ampc, multiprocessing
ampc.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
session = onnxruntime.InferenceSession({PAIR!r})
def negate(x):
    return session.run(["y"], dict(x=x))[0].item()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(type(session) is ampc.InferenceSession, pool.apply(negate, [[2]]))
    try:
        pool.apply(negate, [[[2]]])
    except InvalidArgument:
        print(onnxruntime.__version__)
"""
    printed = call(sys.executable, "-c", script, env={"PYTHONPATH": str(site)})
    assert printed == f"True -2.0\n{onnxruntime.__version__}\n"
    with pytest.raises(RuntimeError, match="imported already"):
        package.replace_onnxruntime()


def test_the_manuals_example_runs(package, monkeypatch):
    page, names = (ROOT / "docs" / "inference-session.md").read_text(), {}
    monkeypatch.chdir(ROOT)
    exec(page.partition("```python")[2].partition("```")[0], names)
    assert isinstance(names["session"], package.InferenceSession)
    assert_close([names["probabilities"]], onnxruntime.InferenceSession(DIGITS).run(None, FEED))
