"""A process for one contender, frozen between requests so that its idle threads cannot spin."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, ParamSpec, Self, TypeVar, cast

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
"""Some machines set these for the sake of portability, and they slow NumPy."""


def environment(**added: str) -> dict[str, str]:
    """The variables of a process that is to be timed."""
    return {name: value for name, value in os.environ.items() if name not in UNSET} | added


class WorkerError(Exception):
    """A request raised, or the process died."""


class Worker:
    """Runs module-level functions in a process of its own, with `variables` added to ours."""

    def __init__(self, **variables: str) -> None:
        self._environment = environment(**variables)
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        function: Callable[Arguments, Result],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Result:
        """Wakes the process, or starts one if there is none, for this one call."""
        process = self._process or self._start()
        try:
            os.killpg(process.pid, signal.SIGCONT)
            _send((function, arguments, named), cast(IO[bytes], process.stdin))
            result, error = pickle.load(cast(IO[bytes], process.stdout))
            os.killpg(process.pid, signal.SIGSTOP)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = process.wait()
            self._log.seek(0)
            last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            self.close()
            raise WorkerError(f"its process ended with status {status}. {last}".strip()) from None
        if error:
            raise WorkerError(error)
        return cast(Result, result)

    def close(self) -> None:
        if self._process and self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process = None
        with contextlib.suppress(BrokenPipeError):
            self._resources.close()

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # In a group of its own, it stops with its children, and is hung up on if we are killed.
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=Path(__file__).parents[1],
            env=self._environment,
            process_group=0,
        )
        return self._resources.enter_context(self._process)


def _send(message: Any, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    with open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # What a library prints must not land among the replies.
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            function, arguments, named = pickle.load(sys.stdin.buffer)
            try:
                _send((function(*arguments, **named), None), replies)
            except Exception as error:
                summary = str(error).strip().partition("\n")[0]
                _send((None, f"{type(error).__name__}: {summary}"), replies)


if __name__ == "__main__":
    _serve()
