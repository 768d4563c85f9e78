"""Loading a model for a program that may write a new one over its file, as onnxruntime allows."""

import contextlib
import os
import weakref

from .._errors import Error
from .._model import Model
from ._errors import Fail, LoadError, NoSuchFile

# A larger file is mapped, since a copy would hold every weight twice.
LARGEST_COPY = 32 << 20
IN_MEMORY = "the model in memory"  # what the library calls one that has no path


class Source:
    """A model that either does not depend on its file, or can tell that the file has changed."""

    def __init__(self, path_or_bytes: object) -> None:
        self.path: str | None = None
        self._watched: tuple[int, tuple[int, int]] | None = None
        try:
            if isinstance(path_or_bytes, bytes):
                self.model = Model(path_or_bytes)
            elif isinstance(path_or_bytes, str | os.PathLike):
                self.path = os.fsdecode(path_or_bytes)
                self.model = self._load(self.path)
            else:
                raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        except (FileNotFoundError, NotADirectoryError):
            raise NoSuchFile(f"{self.path}: there is no such file") from None
        except (Error, OSError) as error:
            raise LoadError(str(error)) from None

    def _load(self, path: str) -> Model:
        descriptor = os.open(path, os.O_RDONLY)
        close = weakref.finalize(self, os.close, descriptor)
        stamp = stamp_of(descriptor)
        if 0 < stamp[0] <= LARGEST_COPY:
            # External data needs the path, and any other failure is then told with it.
            with contextlib.suppress(Error, OSError), open(descriptor, "rb", closefd=False) as file:
                model = Model(file.read())
                close()
                return model
        close.atexit = False  # another thread may still be running the model then
        self._watched = descriptor, stamp
        return Model(path)

    def check_unchanged(self) -> None:
        if self._watched and stamp_of(self._watched[0]) != self._watched[1]:
            raise Fail(
                f"{self.path}: the file has been changed in place, and this session reads its "
                "weights there. Make a new session; to update a model, rename a file over it"
            )

    def words_of(self, error: Error) -> str:
        return str(error).replace(IN_MEMORY, self.path or IN_MEMORY, 1)


def stamp_of(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
