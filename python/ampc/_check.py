import json
import os
from typing import Any, Unpack

from . import _native
from ._model import Model, Source
from ._options import CheckOptions, Options, Path, Samples


class Check:
    """The result of `check`. It is true if it passed, so `assert ampc.check(...)` means that."""

    def __init__(self, handle: "_native.Check") -> None:
        self._handle = handle
        self.passed = _native.check_passed(handle)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<ampc.Check passed={self.passed}>"

    def report(self) -> dict[str, Any]:
        """What `ampc check --json` prints: each output's errors, and any node at fault."""
        return dict(json.loads(_native.check_report(self._handle)))

    def save_report(self, path: Path) -> None:
        """Write the HTML page."""
        _native.check_save_page(self._handle, os.fsencode(path))


def check(
    original: Source, mixed: Source, data: Samples | None = None, **options: Unpack[CheckOptions]
) -> Check:
    """Compare two models with every half tensor really rounded, on `data` or on synthetic inputs.

    Missing the tolerance is a result, not an exception.
    """
    settings, first, second = Options(options), Model(original), Model(mixed)
    settings.add_samples("input", data, first.inputs)
    return Check(_native.check_new(first._handle, second._handle, settings.handle))
