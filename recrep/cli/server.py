"""Runs a recipe's commands in one process, so that Python and torch start once and not at each step."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from recrep.io.atomic_output import lock_directory


class _Request(NamedTuple):
    current_directory: str
    environment: dict[str, str]
    argv: list[str]


def serve_script(script: Sequence[str], work_directory: Path, run_command: Callable[[list[str]], int]) -> int:
    """Start `script`, answer its requests with `run_command` until it ends, and return its exit status.

    `work_directory` stays locked meanwhile. The client is `call_recrep` in utils/recipe.sh.
    """
    server_socket, client_socket = socket.socketpair()
    original_environment = dict(os.environ)
    work_directory = work_directory.absolute()
    with client_socket:
        shell = subprocess.Popen(
            script,
            env=original_environment | {"RECREP_SOCKET": str(client_socket.fileno())},
            pass_fds=[client_socket.fileno()],
            stdout=sys.stdout,
            stderr=sys.stderr,
        )
    with shell, server_socket, ExitStack() as stack:
        stack.callback(_set_environment, original_environment)
        lock = None
        for request in _read_requests(server_socket):
            if lock is None and work_directory.is_dir():  # The first request creates it, if the settings are valid.
                lock = stack.enter_context(lock_directory(work_directory))
            _set_environment(request.environment)
            with chdir(request.current_directory), redirect_stdout(StringIO()) as stdout:
                status = run_command(request.argv)
            server_socket.sendall(os.fsencode(f"{stdout.getvalue()}\0{status}\n"))
    return shell.returncode if shell.returncode >= 0 else 128 - shell.returncode


def _read_requests(connection: socket.socket) -> Iterator[_Request]:
    """Yield each request: a field count, a directory, the environment, an empty field, and the arguments."""
    fields = _read_fields(connection)
    for field_count in fields:
        current_directory, *remaining = (next(fields, "") for _ in range(int(field_count)))
        separator_index = remaining.index("")
        environment = dict(variable.split("=", 1) for variable in remaining[:separator_index])
        yield _Request(current_directory, environment, remaining[separator_index + 1 :])


def _read_fields(connection: socket.socket) -> Iterator[str]:
    """Yield the NUL-terminated fields that arrive on `connection`."""
    incomplete_field = b""
    while received := connection.recv(1 << 16):
        *complete_fields, incomplete_field = (incomplete_field + received).split(b"\0")
        yield from map(os.fsdecode, complete_fields)


def _set_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)
