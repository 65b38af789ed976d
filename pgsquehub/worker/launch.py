"""Starts this command again, as a child or in place of this process."""

import os
import subprocess
import sys
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

_VARIABLE = "_PGSQUEHUB_INHERITANCE"


class Inheritance(msgspec.Struct):
    lifeline: int | None = None  # a supervisor's child has this socket to it
    is_replacement: bool = False
    options: dict[str, Any] = {}  # what is left of the budgets of a process that replaced itself


class Launch:
    """Made before APP is imported, which may change the folder or the environment."""

    def __init__(self) -> None:
        self.inherited = msgspec.json.decode(os.environ.pop(_VARIABLE, "{}"), type=Inheritance)
        self._command = [sys.executable, *sys.orig_argv[1:]]
        self._folder = os.getcwd()
        self._environment = dict(os.environ)
        with suppress(ChildProcessError):  # no one else is left to wait for the old program's children
            while self.inherited.is_replacement and os.waitpid(-1, os.WNOHANG)[0]:
                pass

    def child(self, lifeline: int) -> "subprocess.Popen[bytes]":
        environment = os.environ | _passing_on(Inheritance(lifeline))
        return subprocess.Popen(self._command, cwd=self._folder, env=environment, pass_fds=[lifeline])

    def replace(self, options: dict[str, Any]) -> NoReturn:
        """The process id stays, and every thread ends."""
        _flush()
        os.chdir(self._folder)
        os.execve(
            sys.executable, self._command, self._environment | _passing_on(Inheritance(None, True, options))
        )


def _passing_on(inheritance: Inheritance) -> dict[str, str]:
    return {_VARIABLE: msgspec.json.encode(inheritance).decode()}


def exit_now(code: int) -> NoReturn:
    """From any thread, and without waiting for the others."""
    _flush()
    os._exit(code)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
