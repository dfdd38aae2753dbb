"""The naming and docstring rules of the package."""

import ast

from helpers import ROOT

# Names that Python, torch or the file protocol prescribe.
CONVENTIONAL_NAMES = {"forward", "backward", "train", "main", "format", "error", "read", "seek", "tell", "close", "to"}


def list_definitions():
    for path in (ROOT / "recrep").rglob("*.py"):
        module = ast.parse(path.read_text(encoding="utf-8"))
        for parent in ast.walk(module):
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.FunctionDef | ast.ClassDef):
                    yield path.relative_to(ROOT), parent, node


def test_at_most_a_tenth_of_function_names_are_one_word():
    names = [node.name for _, _, node in list_definitions() if isinstance(node, ast.FunctionDef)]
    names = [name.strip("_") for name in names if not name.startswith("__") and name not in CONVENTIONAL_NAMES]
    single_words = [name for name in names if "_" not in name]
    assert len(single_words) <= len(names) / 10, single_words


def test_every_public_function_and_class_has_a_docstring():
    undocumented = [
        f"{path}:{node.lineno} {node.name}"
        for path, parent, node in list_definitions()
        if isinstance(parent, ast.Module) or isinstance(parent, ast.ClassDef) and not parent.name.startswith("_")
        if not node.name.startswith("_") and not ast.get_docstring(node)
    ]
    assert undocumented == []
