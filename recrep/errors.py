"""Errors that the user can correct. The command prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class RecrepError(Exception):
    """Invalid input or settings. Each line of the message names a location and a cause."""


class DivergenceError(RecrepError):
    """Training produced values that are not finite."""


class ErrorCollector:
    """Collects error messages, so that one run reports them all."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add_message(self, message: str) -> None:
        """Record `message`."""
        self.messages.append(message)

    @contextmanager
    def catch_error(self) -> Iterator[None]:
        """Record the message of a RecrepError that the block raises, and continue after the block."""
        try:
            yield
        except RecrepError as error:
            self.add_message(str(error))

    def raise_if_any(self) -> None:
        """Raise one RecrepError with each distinct message on a line, if any was recorded."""
        if self.messages:
            raise RecrepError("\n".join(dict.fromkeys(self.messages)))


def format_truncated_list(items: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` of `items` and the count of the others, as in "a, b and 12 more"."""
    remaining = iter(items)
    shown = ", ".join(map(str, islice(remaining, limit)))
    hidden_count = sum(1 for _ in remaining)
    return f"{shown} and {hidden_count} more" if hidden_count else shown
