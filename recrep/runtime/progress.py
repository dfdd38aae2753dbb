"""Progress bars, shown on a terminal and kept out of logs."""

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def show_progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Return `items`, with a progress bar if standard error is a terminal and this is the main process."""
    if not sys.stderr.isatty() or os.environ.get("RANK", "0") != "0":
        return items
    from tqdm import tqdm  # Its import would be a large part of a short command.

    return tqdm(items, desc=label, total=total, leave=False, dynamic_ncols=True)
