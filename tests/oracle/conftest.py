"""Fixtures for the tests that judge the command against onnx, onnxruntime and NumPy."""

import os

# Tests run side by side, so idle threads must not spin. Libraries read these as they load.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import importlib
import sys
import zlib
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

pytest.register_assert_rewrite("support")

from support import IS_SANITIZED  # noqa: E402

# These build or load the library into other programs, measure its memory, or drive a browser.
UNSANITIZED = ["concurrency", "embedding", "install", "python*", "report_page", "tooling"]
collect_ignore_glob = [f"test_{name}.py" for name in UNSANITIZED if IS_SANITIZED]


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> np.random.Generator:
    """Random numbers that depend on the test's name alone."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(scope="session")
def site(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder that holds the Python package."""
    from installation import assemble_package
    from support import IS_SANITIZED

    if IS_SANITIZED:
        pytest.skip("a sanitized library needs a sanitized host")
    folder = tmp_path_factory.mktemp("site")
    assemble_package(folder)
    return folder


@pytest.fixture(scope="session")
def package(site: Path) -> ModuleType:
    """The Python package, imported."""
    sys.path.insert(0, str(site))
    return importlib.import_module("ampc")
