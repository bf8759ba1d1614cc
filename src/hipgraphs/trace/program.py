"""The traced program as a process: its signals and its exit status pass through the tracer."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from hipgraphs.errors import Error
from hipgraphs.trace.library import library_path

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGWINCH")


class NotStarted(Error):
    """`status` is what a shell would exit with."""

    def __init__(self, name: str, error: OSError) -> None:
        missing = isinstance(error, FileNotFoundError)
        super().__init__(f"cannot run {name}: {'command not found' if missing else error.strerror}")
        self.status = 127 if missing else 126


@contextmanager
def running(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    native = ctypes.CDLL(str(library_path()))
    handlers = {number: signal.getsignal(number) for number in (signal.Signals[name] for name in _FORWARDED)}
    for number, handler in handlers.items():
        if handler != signal.SIG_IGN:  # as under nohup, which the program must inherit
            native.hipgraphs_forward_signal(number)
    try:
        try:
            program = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise NotStarted(command[0], error) from None
        native.hipgraphs_forward_to(program.pid)
        yield program
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        native.hipgraphs_forward_to(0)


def exit_like(returncode: int) -> int:
    """The program's exit status. If a signal ended it, the same signal ends this process, with no second core dump."""
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -returncode)
    return returncode if returncode >= 0 else 128 - returncode
