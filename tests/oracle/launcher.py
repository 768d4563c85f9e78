"""Calls the command through launcher.c, which spares each call the start of a process."""

import functools
import os
import subprocess
import threading
from pathlib import Path


def surroundings():
    """What a new process would inherit, less the variable that pytest sets for every test."""
    return os.getcwd(), {k: v for k, v in os.environb.items() if k != b"PYTEST_CURRENT_TEST"}


class Launcher:
    def __init__(self, program: Path) -> None:
        self.surroundings = surroundings()
        self.streams = [os.memfd_create(name) for name in ("stdout", "stderr")]
        replies, theirs = os.pipe()
        self.process = subprocess.Popen(
            [program, str(theirs)],
            stdin=subprocess.PIPE,
            stdout=self.streams[0],
            stderr=self.streams[1],
            pass_fds=[theirs],
        )
        os.close(theirs)
        self.replies = os.fdopen(replies)

    def run(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        words = [str(len(command)), *command]
        self.process.stdin.write(b"".join(os.fsencode(word) + b"\0" for word in words))
        self.process.stdin.flush()
        status = os.waitstatus_to_exitcode(int(self.replies.readline()))
        stdout, stderr = map(take_content, self.streams)
        return subprocess.CompletedProcess(command, status, stdout.decode(), stderr.decode())


def take_content(stream: int) -> bytes:
    content = os.pread(stream, os.fstat(stream).st_size, 0)
    os.ftruncate(stream, 0)
    os.lseek(stream, 0, os.SEEK_SET)
    return content


@functools.cache
def launcher_for(command: Path) -> Launcher | None:
    """None unless the launcher was built with the command, or after it."""
    build = command.parent
    program = build / "tests" / "oracle" / "launcher"
    objects = [*build.glob("libampc_internals.a"), *build.glob("ampc.p/*.o")]
    if program.exists() and all(o.stat().st_mtime <= program.stat().st_mtime for o in objects):
        return Launcher(program)
    return None


def launch(command: Path, *arguments: object, **options) -> subprocess.CompletedProcess[str]:
    """Like subprocess.run with text captured, which it falls back to for any option."""
    words = [str(command), *map(str, arguments)]
    is_plain = all(value is None for value in options.values())
    if is_plain and threading.current_thread() is threading.main_thread():
        launcher = launcher_for(command)
        if launcher and launcher.surroundings == surroundings():
            return launcher.run(words)
    return subprocess.run(
        words, **{"capture_output": True, "text": True, "timeout": 300, **options}
    )
