"""Every node test of the installed onnx package, through `ampc run`."""

from pathlib import Path

import pytest

from backend_tests import BackendTest, read_excuses
from support import NODE_TESTS

NAMES = sorted(model.parent.name for model in NODE_TESTS.glob("*/model.onnx"))
EXCUSES = read_excuses(Path(__file__).with_name("expected_failures.txt"))


@pytest.mark.parametrize("name", NAMES)
def test_node(name):
    BackendTest(NODE_TESTS / name).judge(EXCUSES.get(name))


def test_every_listed_test_exists():
    assert NAMES and not EXCUSES.keys() - NAMES
