import threading
from typing import Any, Unpack

from . import _native
from ._arrays import Inputs, give_all, take_all
from ._errors import UsageError
from ._options import Options, RunOptions, StateOptions
from ._session import Session


class State:
    """What one conversation or stream carries from call to call, such as a key/value cache.

    Any number of states may share a session. Threads that share a state take turns.
    """

    def __init__(self, session: Session, **options: Unpack[StateOptions]) -> None:
        self.session = session
        self._handle = _native.state_new(session._handle, Options(options).handle)
        self._lock = threading.Lock()

    def run(self, inputs: Inputs, **options: Unpack[RunOptions]) -> dict[str, Any]:
        """As `Session.run`, without the inputs and outputs that the state holds."""
        settings = Options(options) if options else None
        given = give_all(inputs, self.session.inputs)
        with self._lock:
            made = _native.state_run(self._handle, given, settings.handle if settings else None)
        return take_all(*made)

    @property
    def length(self) -> int:
        """The tokens in its caches."""
        with self._lock:
            return _native.state_length(self._handle)

    def truncate(self, length: int) -> None:
        """Keep only so many of the first tokens."""
        if length < 0:
            raise UsageError(f"a state cannot be cut back to {length} tokens")
        with self._lock:
            _native.state_truncate(self._handle, length)

    def reset(self) -> None:
        """Start anew, and free the memory."""
        self.truncate(0)

    def values(self) -> dict[str, Any]:
        """Copies of what it holds, by the names of the model's inputs."""
        with self._lock:
            return take_all(*_native.state_read(self._handle))
