"""The Python package: models, conversion and runs, judged by the command and by onnxruntime."""

import gc
import json
import re
import subprocess
import sys
import time
import tracemalloc
import typing
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import installation
from installation import DIGITS, SAMPLE, call, interrupted
from support import Case, Graph, ampc, assert_close, f32, i64, node, normal

IMAGES = np.load(SAMPLE)["image"]


def endless() -> Case:
    """A Loop whose number of turns is an input."""
    g = Graph()
    body = g.child()
    _, going, total = (body.input(x) for x in (i64(0), np.array(True), f32([0])))
    graph = body.body(body.Identity(going), body.Add(total, f32([1])))
    return g.case(g.Loop(g.input(i64(0), "turns"), np.array(True), f32([0]), body=graph))


@pytest.mark.parametrize("imports", [["onnxruntime"], ["ampc", "onnxruntime"]], ids="-".join)
def test_it_shares_a_process_with_onnxruntime(site, imports):
    installation.assert_package_works(sys.executable, *imports, site=site)


def test_it_carries_its_libraries_and_their_licences(site):
    installation.assert_package_carries_its_libraries(site / "ampc")


def test_onnx_is_optional(site):
    script = f"""
import sys
sys.modules["onnx"] = sys.modules["ml_dtypes"] = None
import ampc, numpy
print(*ampc.run(ampc.convert({str(DIGITS)!r}).to_bytes(), numpy.load({str(SAMPLE)!r})))
"""
    assert call(sys.executable, "-c", script, env={"PYTHONPATH": str(site)}) == "probabilities\n"


def test_the_command_comes_with_it(site, package):
    def command(*words):
        module = [sys.executable, "-m", "ampc", *words]
        return subprocess.run(module, cwd=site, capture_output=True, text=True)

    assert command("--version").stdout == f"ampc {package.__version__}\n"
    assert command("inspect", DIGITS).stdout == ampc("inspect", DIGITS).stdout
    assert command("convert").returncode == 2


@pytest.mark.parametrize(
    "read",
    [str, lambda p: p, lambda p: p.read_bytes(), lambda p: memoryview(p.read_bytes()), onnx.load],
    ids=["str", "path", "bytes", "memoryview", "proto"],
)
def test_every_source_converts_to_the_commands_bytes(package, read, tmp_path):
    theirs, ours = tmp_path / "theirs.onnx", tmp_path / "ours.onnx"
    flags = ["--deny", "Relu,node:/hidden/*", "--half-outputs", "prob*", "--opset", 21, "--json"]
    summary = json.loads(ampc("convert", DIGITS, "-o", theirs, *flags).stdout)
    mixed = package.convert(
        read(DIGITS),
        ours,
        deny=["Relu", "node:/hidden/*"],
        half_outputs="prob*",
        opset=21,
        plan=None,
    )
    assert ours.read_bytes() == mixed.to_bytes() == theirs.read_bytes()
    assert mixed.to_onnx() == onnx.load(theirs)
    assert mixed.summary()["nodes"] == summary["nodes"]


def test_a_model_describes_itself_and_saves_its_plan(package, tmp_path):
    model = package.Model(DIGITS)
    assert model.inputs == (package.Port("image", "fp32", ("batch", 1, 8, 8), False, False),)
    assert model.outputs[0].shape == ("batch", 10)
    assert model.contents() == json.loads(ampc("inspect", DIGITS, "--json").stdout)
    assert model.ir() == ampc("inspect", DIGITS, "--ir").stdout
    mixed = package.convert(model, deny="Gemm")
    mixed.save_plan(tmp_path / "plan.json")
    assert mixed.plan() == json.loads(ampc("explain", DIGITS, "--deny", "Gemm", "--json").stdout)
    assert package.convert(model, plan=tmp_path / "plan.json").to_bytes() == mixed.to_bytes()
    mixed.save(tmp_path / "half.onnx", external_data="weights.bin")
    assert (tmp_path / "weights.bin").stat().st_size > (tmp_path / "half.onnx").stat().st_size


@pytest.mark.parametrize(
    ("command", "kind", "others"),
    [
        ("convert", "ConvertOptions", "calibrate save-plan report"),
        ("run", "SessionOptions", "input data"),
        (
            "generate",
            "GenerateOptions",
            "ids data strict dtype arithmetic policy allow follow deny plan",
        ),
        ("check", "CheckOptions", "input data report"),
        (
            "train",
            "TrainOptions",
            "data input loss validate external-data report distributed reduce-dtype",
        ),
    ],
)
def test_the_typed_options_are_the_commands_flags(package, command, kind, others):
    flags = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", ampc(command, "--help").stdout, re.M))
    keys = {key.replace("_", "-") for key in typing.get_type_hints(getattr(package._options, kind))}
    assert flags - keys <= {"output", "json", "quiet", "help", *others.split()}
    for key in keys - {"on-progress"}:
        try:
            package._options.Options({key: "1"})
        except package.UsageError as error:
            assert "no such option" not in str(error)


def test_the_stub_declares_the_extensions_functions(package):
    stub = (installation.ROOT / "python" / "ampc" / "_native.pyi").read_text()
    functions = {name for name, value in vars(package._native).items() if callable(value)}
    assert set(re.findall(r"^def (\w+)", stub, re.MULTILINE)) == functions


def test_every_status_has_its_exception(package):
    header = (installation.ROOT / "include" / "ampc" / "core.h").read_text()
    statuses = re.findall(r"^ +AMPC_(\w+)", header.partition("} ampc_status")[0], re.MULTILINE)
    names = {statuses[i]: kind.__name__ for i, kind in package._errors.ERRORS.items()}
    assert set(statuses) - set(names) == {"OK", "CANCELLED"}  # only an exception cancels
    for status, name in names.items():
        word = {"IO": "FILE", "NO_MEMORY": "MEMORY", "TIMEOUT": "TIMEDOUT"}.get(status, status)
        assert word in name.upper()


def test_exceptions_have_the_commands_words(package, tmp_path):
    def words(*arguments, status=1):
        return (
            ampc(*arguments, status=status)
            .stderr.strip()
            .removeprefix("ampc: ")
            .removeprefix("error: ")
        )

    def raised(kind, function, *arguments, **options):
        with pytest.raises(kind) as caught:
            function(*arguments, **options)
        assert isinstance(caught.value, package.Error)
        return str(caught.value)

    absent, cut, wrong, out = (tmp_path / name for name in ("a.onnx", "b.onnx", "c.npy", "d.npz"))
    cut.write_bytes(DIGITS.read_bytes()[:1000])
    np.save(wrong, IMAGES[:, :, :7])
    assert raised(OSError, package.Model, absent) == words("inspect", absent)
    assert raised(ValueError, package.Model, cut) == words("inspect", cut)
    assert raised(ValueError, package.convert, DIGITS, deny="Rellu") == words(
        "explain", DIGITS, "--deny", "Rellu"
    )
    assert raised(ValueError, package.run, DIGITS, np.load(wrong)) == words(
        "run", DIGITS, "--input", wrong, "-o", out
    )
    assert "no such option" in raised(package.UsageError, package.convert, DIGITS, dtpye="bf16")
    assert "did you mean 'image'" in raised(ValueError, package.run, DIGITS, {"imag": IMAGES})
    assert "<U1" in raised(ValueError, package.run, DIGITS, np.array(["a"]))
    assert raised(ValueError, package.Model, b"")
    assert raised(ValueError, package.run, DIGITS, {"image": None})
    with pytest.raises(TypeError, match="not NoneType"):
        package.convert(None)


def test_a_run_agrees_with_onnxruntime(package):
    (expected,) = Case(onnx.load(DIGITS), {"image": IMAGES}).onnxruntime()
    session = package.Session(DIGITS)
    awkward = [IMAGES.astype(">f4"), np.asfortranarray(IMAGES), np.repeat(IMAGES, 2, 0)[::2]]
    for given in IMAGES, np.load(SAMPLE), {"image": IMAGES.tolist()}, *awkward:
        assert_close(session.run(given)["probabilities"], expected)
    half = package.run(DIGITS, IMAGES, dtype="fp16", strict=True)["probabilities"]
    assert 0 < np.abs(half - expected).max() < 1e-2


@pytest.mark.parametrize(
    "value",
    [
        *(
            np.arange(6).reshape(2, 3).astype(t)
            for t in ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
        ),
        np.array([1.5, -3], ml_dtypes.bfloat16),
        f32(7),
        np.zeros((0, 3), np.float32),
        [f32([1, 2]), f32([3])],
        [],
    ],
)
def test_every_kind_of_value_goes_in_and_out(package, value):
    case = node("Identity", value)
    (got,) = package.run(case.model.SerializeToString(), case.feeds).values()
    assert_close(got, value)


def test_outputs_are_the_callers_own(package):
    g = Graph()
    x = g.input(f32([1, 2]), "x")
    doubled = g.Add(x, x)
    case = g.case(x, g.Identity(f32([5, 6])), doubled, g.Identity(doubled))
    session = package.Session(case.model)
    first = list(session.run(case.feeds).values())
    for i, output in enumerate(first):
        output[:] = i
    assert_close(first, [f32([i, i]) for i in range(4)])
    second = list(session.run(case.feeds).values())
    del session
    gc.collect()
    assert_close(second, [f32([1, 2]), f32([5, 6]), f32([2, 4]), f32([2, 4])])
    assert not second[2].flags.owndata  # it is the library's memory, not a copy


def test_a_large_input_is_not_copied(package):
    x = np.ones(1 << 22, np.float32)
    x.flags.writeable = False
    session = package.Session(node("Neg", x).model)
    tracemalloc.start()
    (y,) = session.run(x).values()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 100 and y[-1] == -1


def test_outputs_go_into_the_callers_arrays(package):
    session = package.Session(DIGITS)
    out = np.zeros((32, 10), np.float32)
    result = session.run(IMAGES, {"probabilities": out})["probabilities"]
    assert np.shares_memory(result, out)
    assert_close(out, session.run(IMAGES)["probabilities"], 0, 0)
    with pytest.raises(package.Error, match="probabilities"):
        session.run(IMAGES, {"probabilities": out[:31]})
    with pytest.raises(ValueError, match="contiguous"):
        session.run(IMAGES, {"probabilities": out.T})
    with pytest.raises(package.UsageError, match="fp32"):
        session.run(IMAGES, {"probabilities": np.zeros((32, 10))})


def test_threads_share_a_session(package, rng):
    session = package.Session(DIGITS, threads=1)
    batches = [normal(rng, size, 1, 8, 8) for size in rng.integers(1, 9, 200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(session.run, batches))
    for batch, result in zip(batches, results, strict=True):
        assert_close(result["probabilities"], session.run(batch)["probabilities"], 0, 0)


def test_a_forked_child_may_use_a_session(site):
    script = f"""
import ampc, multiprocessing, numpy
session, images = ampc.Session({str(DIGITS)!r}, threads=2), numpy.ones((512, 1, 8, 8), "f4")
def total(_):
    return session.run(images)["probabilities"].sum().round()
before = total(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(before, *pool.map_async(total, [0]).get(timeout=60), total(0))
"""
    printed = call(sys.executable, "-c", script, env={"PYTHONPATH": str(site)})
    assert printed == "512.0 512.0 512.0\n"


def test_ctrl_c_ends_a_run_while_other_threads_go_on(package):
    session = package.Session(endless().model)
    started = time.monotonic()
    with interrupted():
        session.run(i64(1 << 60), timeout=60)
    assert time.monotonic() - started < 60  # so it was not the timeout that ended the run
    assert_close(list(session.run(i64(3)).values()), [f32([3])])


def test_limits_and_the_guard_raise(package):
    with pytest.raises(TimeoutError):
        package.Session(endless().model).run(i64(1 << 60), timeout=0.05)
    with pytest.raises(MemoryError):
        package.Session(DIGITS).run(np.zeros((4096, 1, 8, 8), np.float32), max_memory="64K")
    with pytest.raises(OverflowError, match="conv1"):
        package.run(DIGITS, IMAGES * 6e4, dtype="fp16", strict=True, guard=True)


def test_notes_are_logged_and_a_callback_may_raise(package, caplog, tmp_path):
    package.run(DIGITS, IMAGES.astype(np.float64))
    assert caplog.messages == ["input 'image' is converted from fp64 to fp32"]

    seen = []
    package.convert(DIGITS, tmp_path / "half.onnx", on_progress=lambda *now: seen.append(now))
    assert seen and all(isinstance(stage, str) and done <= total for stage, done, total in seen)
    with pytest.raises(ZeroDivisionError):
        package.convert(DIGITS, tmp_path / "never.onnx", on_progress=lambda *_: 1 / 0)
    assert [path.name for path in tmp_path.iterdir()] == ["half.onnx"]
