"""The `ampc` command. It stands outside the package, so that it starts without importing NumPy."""

import os
import signal
import sys


def main() -> None:
    command = os.path.join(os.path.dirname(__file__), "ampc", "lib", "ampc")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    os.execv(command, ["ampc", *sys.argv[1:]])
