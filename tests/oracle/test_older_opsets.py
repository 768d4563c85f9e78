"""ONNX 1.12's backend tests, which are written in older opsets. Debian: libonnx-testdata."""

from pathlib import Path

import onnx
import pytest

from backend_tests import BackendTest, assert_conforms, conforms, read_excuses
from support import NEWEST_OPSET, Case, ampc

ROOT = Path("/usr/share/libonnx-testdata/data")
OLDEST_OPSET = 7
ONNXRUNTIME_OPSET = 21  # it lacks kernels for some operators of opset 22, such as RoiAlign
EXCUSES = read_excuses(Path(__file__).with_name("expected_failures_older.txt"))


def is_from_oldest_opset_on(path):
    return any(not o.domain and o.version >= OLDEST_OPSET for o in onnx.load(path).opset_import)


FOLDERS = {
    path.parent.name: path.parent
    for path in sorted(ROOT.glob("*/*/model.onnx"))
    if is_from_oldest_opset_on(path)
}
pytestmark = pytest.mark.skipif(not FOLDERS, reason=f"libonnx-testdata is not in {ROOT}")


@pytest.mark.parametrize("name", FOLDERS)
def test_run(name):
    BackendTest(FOLDERS[name]).judge(EXCUSES.get(name))


def raised(path, opset, folder):
    ampc("convert", path, "-o", folder / "raised.onnx", "--policy", "f32", "--opset", opset)
    return onnx.load(folder / "raised.onnx")


@pytest.mark.parametrize("name", FOLDERS)
def test_convert(name, tmp_path):
    test = BackendTest(FOLDERS[name])
    model = raised(test.path, NEWEST_OPSET, tmp_path)
    onnx.checker.check_model(model, full_check=True)
    if model.graph.node != test.model.graph.node:
        case = test.case()
        got = Case(raised(test.path, ONNXRUNTIME_OPSET, tmp_path), case.feeds).onnxruntime()
        # onnxruntime cannot run some originals, and is less precise than the stored DFTs.
        if not conforms(got, test.read_outputs(test.data)):
            assert_conforms(got, case.onnxruntime())


def test_every_listed_test_exists():
    assert not EXCUSES.keys() - FOLDERS.keys()
