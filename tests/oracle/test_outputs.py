"""What an output may replace, and what becomes of links, modes and descriptors."""

import json
import os
import re
import resource
import shutil
import stat
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import AMPC, IS_SANITIZED, Graph, ampc, ampc_fails, assert_close, normal

CONVERT = "convert model.onnx -o out.onnx"
TRAIN = "train model.onnx --data rows.npz --loss mse --steps 2 -o out.onnx"
FOR_EVER = f"{TRAIN} --steps 1000000000"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("template"), np.random.default_rng(0)
    g, x = Graph(17), normal(rng, 4, 32)
    model = g.case(g.MatMul(g.input(x, "x", ["N", 32]), normal(rng, 32, 32))).model
    onnx.save(model, folder / "plain.onnx")
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.npz")
    np.save(folder / "x.npy", x)
    np.savez(folder / "rows.npz", x=x, target=x)
    (folder / "samples" / "b").mkdir(parents=True)
    np.savez(folder / "samples" / "a.npz", x=x)
    np.save(folder / "samples" / "b" / "x.npy", x)
    plan = ampc("explain", folder / "model.onnx", "--json").stdout
    (folder / "plan.json").write_text(plan)
    return folder


@pytest.fixture(autouse=True)
def here(template, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(command, words, status):
    before = contents()
    ampc_fails(words, *command.split(), status=status)
    assert contents() == before


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def spell(path, how):
    """Another path to the file."""
    if how == "dots":
        return f"./samples/../{path}"
    if how == "folder link":
        os.symlink(".", "alias")
        return f"alias/{path}"
    (os.link if how == "hard link" else os.symlink)(path, "alias.npz")
    return "alias.npz"


INPUTS = [
    (f"{CONVERT} --save-plan {{}}", "weights.npz", 1),
    (f"{CONVERT} --report {{}}", "model.onnx", 1),
    (f"{CONVERT} --calibrate x.npy --save-plan {{}}", "x.npy", 2),
    (f"{CONVERT} --calibrate samples -o {{}}", "samples/b/x.npy", 2),
    (f"{CONVERT} --plan plan.json --save-plan {{}}", "plan.json", 2),
    ("check plain.onnx model.onnx --report {}", "weights.npz", 1),
    ("check plain.onnx model.onnx --input samples --report {}", "samples/a.npz", 2),
    ("run model.onnx --input x.npy -o {}", "weights.npz", 1),
    ("run model.onnx --input samples/b -o {}", "samples/b/x.npy", 2),
    (f"{FOR_EVER} --log {{}}", "weights.npz", 2),
    (f"{FOR_EVER} --plan plan.json --checkpoint {{}}", "plan.json", 2),
    (f"{FOR_EVER} --validate samples --report {{}}", "samples/a.npz", 2),
    (f"{FOR_EVER} -o {{}}", "rows.npz", 2),
]


@pytest.mark.parametrize("how", ["dots", "folder link", "link", "hard link"])
def test_no_input_is_an_output(how):
    for command, victim, status in INPUTS:
        path = spell(victim, how)
        assert_refused(command.format(path), f"would replace {path}", status)
        for link in Path().glob("alias*"):
            link.unlink()


@pytest.mark.parametrize("how", ["dots", "folder link", "link"])
def test_no_two_outputs_are_one_file_that_is_yet_to_be(how):
    path = spell("new", how)
    for command in [
        f"{CONVERT} -o new --save-plan {path}",
        f"{CONVERT} --external-data new --report {path}",
        f"{FOR_EVER} --log new --checkpoint {path}",
        f"{FOR_EVER} --external-data new --log {path}",
    ]:
        assert_refused(command, "name the same file", 2)


def test_the_data_file_is_an_output_like_any_other():
    assert_refused(f"{CONVERT} --save-plan out.onnx.data", "the data file and --save-plan", 2)
    assert_refused(f"{FOR_EVER} --external-data rows.npz", "is the input of --data", 2)
    os.link("plan.json", "out.onnx.data")
    assert_refused(f"{CONVERT} --plan plan.json", "is the input of --plan", 2)


def test_no_result_replaces_another_sample_or_result():
    os.mkdir("out")
    os.symlink("../samples/b/x.npy", "out/a.npz")
    assert_refused("run model.onnx --input samples -o out", "is the input of --input", 2)
    os.unlink("out/a.npz")
    os.mkdir("out/b")
    os.symlink("../a.npz", "out/b/output_0.pb")
    assert_refused("run model.onnx --input samples -o out", "name the same file", 2)


@pytest.mark.parametrize("path", ["/dev/stdout", "link"])
def test_standard_output_may_not_lead_to_an_input(path):
    os.symlink("/dev/stdout", "link")
    before = contents()
    with open("plain.onnx", "ab") as stream:
        done = subprocess.run([AMPC, "convert", "plain.onnx", "-o", path], stdout=stream)
    assert done.returncode == 1 and contents() == before


def test_a_model_on_standard_output_has_it_to_itself():
    piped = ampc("convert", "plain.onnx", "-o", "/dev/stdout", text=False).stdout
    ampc("convert", "plain.onnx", "-o", "out.onnx")
    assert piped == Path("out.onnx").read_bytes()
    assert_refused("convert plain.onnx -o /dev/stdout --json", "standard output", 2)


@pytest.mark.parametrize(
    "command",
    [
        f"{CONVERT} --calibrate samples --save-plan samples/plan.json --report samples/b/page",
        f"{TRAIN} --log log --checkpoint saved --resume ./saved --report page",
        f"{TRAIN} -o model.onnx --external-data weights.npz",
        "convert plain.onnx -o /dev/null --save-plan /dev/null",
        "run model.onnx --input samples/b -o samples/b",
        "run model.onnx --input samples/b -o samples/b/y.npz",
    ],
)
def test_a_command_may_replace_its_own_outputs(command):
    for _ in range(2):
        ampc(*command.split())


WRITERS = [
    (f"{CONVERT} --save-plan plan --report page", ["out.onnx", "out.onnx.data", "plan", "page"]),
    (f"{TRAIN} --log log --checkpoint saved", ["out.onnx", "log", "saved"]),
    ("run model.onnx --input x.npy -o y.npz", ["y.npz"]),
    ("run model.onnx --input x.npy -o .", ["output_0.pb"]),
]


@pytest.mark.parametrize(("command", "names"), WRITERS)
def test_links_are_written_through_and_modes_are_kept(command, names):
    os.mkdir("real")
    for name in names:  # two links each, which lead nowhere yet
        os.symlink(f"real/{name}.link", name)
        os.symlink(name, f"real/{name}.link")
    ampc(*command.split())
    files = [Path("real", name) for name in names]
    for file in files:
        assert file.stat().st_size > 3
        file.write_text("old")
        file.chmod(0o640)
    ampc(*command.split())
    assert all(os.path.islink(name) for name in names)
    assert all(file.stat().st_size > 3 and mode_of(file) == 0o640 for file in files)


@pytest.mark.parametrize(("data", "result"), [("x.npy", "output_0.pb"), ("samples", "a.npz")])
def test_a_link_to_an_absent_folder_is_written_through(data, result):
    os.symlink("real", "out")
    ampc("run", "model.onnx", "--input", data, "-o", "out/")
    assert Path("real", result).is_file()


def test_a_loop_of_links_is_an_error():
    os.symlink("out.onnx", "out.onnx")
    assert_refused(CONVERT, "Too many levels", 1)


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [(0o600, None, 0o600), (0o666, None, 0o666), (0o600, 0o644, 0o600), (0o644, 0o600, 0o600)],
)
def test_the_data_file_takes_the_models_mode_but_gains_no_right(model, data, expected):
    for name, mode in [("out.onnx", model), ("out.onnx.data", data)]:
        if mode:
            Path(name).touch()
            os.chmod(name, mode)
    ampc(*CONVERT.split())
    assert (mode_of("out.onnx"), mode_of("out.onnx.data")) == (model, expected)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give files away")
def test_owners_are_kept_or_else_the_group_loses_its_rights():
    Path("out.onnx").touch(0o640)
    os.chown("out.onnx", 1234, 5678)
    ampc(*CONVERT.split())
    for status in map(os.stat, ["out.onnx", "out.onnx.data"]):
        assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (1234, 5678, 0o640)
    subprocess.run(["setpriv", "--bounding-set=-chown", AMPC, *CONVERT.split()], check=True)
    assert os.stat("out.onnx").st_gid != 5678 and mode_of("out.onnx") == 0o600


def test_a_checkpoints_folder_is_synced_after_the_rename():
    os.mkdir("real")
    os.symlink("real/saved", "saved")
    strace = ["strace", "-y", "-o", "trace", "-e", "trace=fsync,?rename,?renameat,renameat2"]
    env = os.environ | ({"ASAN_OPTIONS": "detect_leaks=0"} if IS_SANITIZED else {})
    subprocess.run([*strace, AMPC, *TRAIN.split(), "--checkpoint", "saved"], env=env, check=True)
    calls = r'fsync\(\d+<.*/real/.*\nrename.*"real/saved".*\nfsync\(\d+<.*/real>\)'
    assert re.search(calls, Path("trace").read_text())


def test_no_summary_goes_into_a_log_that_is_also_standard_output():
    with open("log", "w") as log:
        command = [AMPC, *TRAIN.split(), "--log", "log"]
        assert subprocess.run([*command, "--json"], stdout=log).returncode == 2
        subprocess.run(command, stdout=log, check=True)
    assert [json.loads(line)["step"] for line in Path("log").read_text().splitlines()] == [1, 2]


def test_samples_with_one_stem_keep_their_own_results():
    g = Graph()
    onnx.save(g.case(g.Neg(g.input(np.float32([0]), "x"))).model, "neg.onnx")
    results = {
        "a.NPY": "a.NPY.npz",
        "a.NPZ": "a.NPZ.npz",
        "a.npy": "a.npy.npz.npz",
        "a.npy.npz": "a.npy.npz",
        "a.npz": "a.npz",
        "b.npy": "b.npz",
    }
    os.makedirs("in/a")
    np.save("in/a/x.npy", np.float32([9]))
    for i, name in enumerate(results):
        with open(f"in/{name}", "wb") as file:
            (np.save if name.lower().endswith("y") else np.savez)(file, np.float32([i]))
    done = ampc("run", "neg.onnx", "--input", "in", "-o", "out")
    assert set(os.listdir("out")) == {"a", *results.values()}
    assert "the outputs of a.npy go to a.npy.npz.npz" in done.stderr
    for i, name in enumerate(results.values()):
        with np.load(f"out/{name}") as arrays:
            assert_close(list(arrays.values()), [np.float32([-i])])


def test_outputs_may_outnumber_the_descriptors():
    g, count = Graph(), 1100
    x = g.input(np.arange(count, dtype=np.float32))
    model, inputs = g.case(*g.Split(x, outputs=count, num_outputs=count)).save(Path("many"))

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    for _ in range(2):
        ampc("run", model, "--input", inputs, "-o", "out", preexec_fn=limit)
    assert len(os.listdir("out")) == count
    for i in range(count):
        assert onnx.numpy_helper.to_array(onnx.load_tensor(f"out/output_{i}.pb")) == i


@pytest.mark.parametrize("closed", [[2], [1], [0, 2], [0, 1, 2]])
def test_closed_streams_put_nothing_into_the_log(closed):
    def close():
        for descriptor in closed:
            os.close(descriptor)

    command = [AMPC, *TRAIN.split(), "--validate", "rows.npz", "--log", "log"]
    done = subprocess.run(command, preexec_fn=close, capture_output=True)
    assert done.returncode == (1 in closed)  # the summary could not be printed
    assert [json.loads(line)["step"] for line in Path("log").read_text().splitlines()] == [1, 2]
    onnx.checker.check_model("out.onnx")


def test_the_package_spares_what_a_handle_was_made_from(package):
    mixed = package.convert("model.onnx", calibrate="samples", plan="plan.json")
    check = package.check("plain.onnx", mixed, "x.npy")
    trainer = package.Trainer("model.onnx", loss="mse", steps=1, log="log", checkpoint="saved")
    trainer.fit("rows.npz")
    before, home = contents(), Path.cwd()
    os.chdir("samples")  # handles outlast the meaning of a relative path
    for save, victims in [
        (mixed.save, ["weights.npz", "plan.json", "samples/a.npz"]),
        (mixed.save_plan, ["model.onnx", "plan.json", "samples/b/x.npy"]),
        (mixed.save_report, ["model.onnx", "samples/a.npz"]),
        (check.save_report, ["plain.onnx", "weights.npz", "plan.json", "x.npy"]),
        (trainer.save_checkpoint, ["model.onnx", "rows.npz", "log"]),
        (trainer.save_report, ["weights.npz", "rows.npz", "saved"]),
        (trainer.model().save, ["weights.npz", "rows.npz", "log", "saved"]),
    ]:
        for victim in victims:
            with pytest.raises(package.Error, match=r"would replace|name the same file"):
                save(f"../{victim}")
    os.chdir(home)
    for options in [{"output": "rows.npz"}, {"log": "./rows.npz"}, {"log": "new", "output": "new"}]:
        with pytest.raises(package.UsageError):
            package.train("model.onnx", "rows.npz", loss="mse", steps=10**9, **options)
    assert contents() == before

    for _ in range(2):
        mixed.save("model.onnx", external_data="weights.npz")
        mixed.save_plan("new.json")
        trainer.save_checkpoint("saved")
        trainer.fit("rows.npz")
    with pytest.raises(package.Error, match="is the input model"):
        mixed.save_plan("model.onnx")
    trainer.save_checkpoint("another")
    with pytest.raises(package.Error, match="name the same file"):
        trainer.save_report("another")
