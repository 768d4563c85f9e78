"""Loads models in the oldest onnxruntime that is tested, with its optimiser, in other processes."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path


@functools.cache
def server():
    from support import OLDEST_PACKAGES

    return subprocess.Popen(
        [sys.executable, __file__],
        env={**os.environ, "PYTHONPATH": str(OLDEST_PACKAGES)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def load_error(model):
    """Why it does not load, or nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        path.write_bytes(model.SerializeToString())
        print(path, file=server().stdin, flush=True)
        status = int(server().stdout.readline())
        return status and f"status {status}: {path.with_suffix('.log').read_text()}"


def serve():
    """Each model gets a child, since some crash it."""
    import onnxruntime as ort

    assert ort.__file__.startswith(os.environ["PYTHONPATH"])
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    for line in sys.stdin:
        path = Path(line.strip())
        if os.fork() == 0:
            with path.with_suffix(".log").open("w") as log:
                os.dup2(log.fileno(), 2)
            ort.InferenceSession(path, options)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)


if __name__ == "__main__":
    serve()
