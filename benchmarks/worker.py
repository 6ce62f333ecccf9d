"""Objects that live in a process of their own, so that an engine can neither crash the benchmark nor slow another."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from pathlib import Path, PosixPath
from typing import Any, Self

import numpy as np


def to_path(text: str) -> Path:
    return Path(text)


# A worker may have an older Python and NumPy, which can't read the pickles that current ones make of these.
ForkingPickler.register(PosixPath, lambda path: (to_path, (str(path),)))
ForkingPickler.register(
    np.ndarray, lambda array: (np.ndarray, (array.shape, array.dtype.str, bytearray(array.tobytes())))
)


class WorkerError(Exception):
    """The work raised an exception, or its process died."""


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is for the report alone.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles it, and ends this process.
    kept = None
    while True:
        try:
            request, target, arguments = connection.recv()
        except EOFError:
            return
        try:
            if request == "keep":
                kept, result = target(*arguments), None
            else:
                result = getattr(kept, target)(*arguments)
            connection.send((None, result))
        except Exception as error:
            connection.send((" ".join(f"{type(error).__name__}: {error}".split()), None))


class Worker:
    def __init__(self, python: Path = Path(sys.executable)) -> None:
        self.connection, child_end = multiprocessing.Pipe()
        search_path = os.pathsep.join(filter(None, (str(Path(__file__).parent), os.environ.get("PYTHONPATH"))))
        self.process = subprocess.Popen(
            [python, "-P", "-c", f"import worker; worker.serve({child_end.fileno()})"],
            pass_fds=[child_end.fileno()],
            env={**os.environ, "PYTHONPATH": search_path},
        )
        child_end.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()

    def keep(self, function: Callable[..., object], *arguments: object) -> None:
        """Calls `function` in the process, which keeps the result."""
        self.request("keep", function, arguments)

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method of the kept object."""
        return self.request("call", method, arguments)

    def request(self, *message: object) -> Any:
        try:
            self.connection.send(message)
            error, result = self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise WorkerError(f"crashed with {cause}") from None
        if error:
            raise WorkerError(error)
        return result
