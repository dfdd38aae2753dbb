"""Constraints that numba's cache and its threads put on compiled functions."""

from importlib import import_module

import pytest
from helpers import ROOT
from numba.extending import is_jitted

FILES = [file for file in sorted((ROOT / "recrep").rglob("*.py")) if "numba import" in file.read_text("utf-8")]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_kernels_are_serial_and_call_none_from_another_file(file):
    """Parallel kernels crash after a fork, and the cache is not invalidated by a change in another file."""
    module = import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
    kernels = {name: value for name, value in vars(module).items() if is_jitted(value)}
    local_kernels = [kernel for kernel in kernels.values() if kernel.py_func.__module__ == module.__name__]
    assert local_kernels
    for kernel in local_kernels:
        assert not kernel.targetoptions.get("parallel")
        assert all(kernels[name] in local_kernels for name in kernel.py_func.__code__.co_names if name in kernels)


def test_the_manual_names_the_cache_directory_for_a_read_only_install():
    assert any("NUMBA_CACHE_DIR" in page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
