"""The library's failures and notes, in Python's terms."""

import logging
from typing import NoReturn


class Error(Exception):
    """Any failure of the library. The message names the file, the node and the cause."""


class InvalidError(Error, ValueError):
    """A model, a file or data is malformed, or a rule does not fit the model."""


class UsageError(Error, ValueError):
    """The arguments make no sense, whatever the model."""


class UnsupportedError(Error, NotImplementedError):
    """Valid ONNX that ampc cannot handle."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, or the call passed its `max_memory`."""


class InternalError(Error):
    """A bug in ampc."""


class InaccurateError(Error):
    """A conversion cannot meet its tolerance."""


class TimedOutError(Error, TimeoutError):
    """The call passed its `timeout`."""


class HalfOverflowError(Error, OverflowError):
    """Under `guard`, a half tensor overflowed."""


class AccuracyWarning(UserWarning):
    """A conversion missed its tolerance on made-up inputs, and could not be repaired cheaply."""


# By ampc_status.
ERRORS: dict[int, type[Error]] = {
    1: InvalidError,
    2: UsageError,
    3: UnsupportedError,
    4: FileError,
    5: OutOfMemoryError,
    6: InternalError,
    7: InaccurateError,
    9: TimedOutError,
    10: HalfOverflowError,
}


def fail(status: int, message: bytes) -> NoReturn:
    """The extension calls this for a failure."""
    raise ERRORS.get(status, Error)(message.decode(errors="replace"))


def note(text: bytes) -> None:
    # A warning, so that it shows where logging is not set up, as the command's notes do.
    logging.getLogger("ampc").warning("%s", text.decode(errors="replace"))
