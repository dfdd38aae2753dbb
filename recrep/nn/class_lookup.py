"""Lookup of an encoder or objective class by the name of its module."""

import inspect
import pkgutil
from collections.abc import Collection
from importlib import import_module
from types import ModuleType
from typing import Any

from recrep.errors import RecrepError


def find_subclass(package: ModuleType, module_name: str, base: type, setting: str, excluded: Collection[str]) -> Any:
    """Return the one concrete subclass of `base` that the module `module_name` of `package` defines.

    `module_name` may come from a model file, so it is compared with the package's directory listing before anything
    is imported. Modules in `excluded` cannot be selected. `setting` names the config setting in error messages.
    """
    available = sorted(module.name for module in pkgutil.iter_modules(package.__path__) if module.name not in excluded)
    if module_name not in available:
        raise RecrepError(
            f"{setting}: {module_name!r} is not a selectable module of {package.__name__}; "
            f"available: {', '.join(available) or 'none'}. docs/extending.md describes how to add one."
        )
    module = import_module(f"{package.__name__}.{module_name}")
    subclasses = {
        member
        for _, member in inspect.getmembers(module, inspect.isclass)
        if member.__module__ == module.__name__ and issubclass(member, base) and not inspect.isabstract(member)
    }
    if len(subclasses) != 1:
        raise RecrepError(
            f"{module.__file__}: expected exactly one subclass of {base.__name__} that implements all abstract "
            f"methods, found {len(subclasses)}."
        )
    return subclasses.pop()
