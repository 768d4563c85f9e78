"""Every node test of the newest and the oldest onnx package, through `ampc run`."""

from pathlib import Path

import pytest

from backend_tests import OLDEST_NODE_TESTS, BackendTest, read_excuses
from support import IS_SANITIZED, NODE_TESTS

ROOTS = {"newest": NODE_TESTS, "oldest": OLDEST_NODE_TESTS}
FOLDERS = {
    f"{version}/{model.parent.name}": model.parent
    for version, root in ROOTS.items()
    for model in sorted(root.glob("*/model.onnx"))
}
EXCUSES = read_excuses(Path(__file__).with_name("expected_failures.txt"))


# Both versions reach the same kernels, so the slow sanitizers see one.
@pytest.mark.parametrize("name", [n for n in FOLDERS if not IS_SANITIZED or "newest/" in n])
def test_node(name):
    BackendTest(FOLDERS[name]).judge(EXCUSES.get(name) or EXCUSES.get(FOLDERS[name].name))


def test_every_listed_test_exists():
    assert {name.split("/")[0] for name in FOLDERS} == ROOTS.keys()
    assert not EXCUSES.keys() - FOLDERS.keys() - {folder.name for folder in FOLDERS.values()}
