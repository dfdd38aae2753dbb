"""The dependency rules of the package."""

import ast
import subprocess
import sys

from helpers import ROOT

import recrep

# A module may import from its own row and from those below it.
LAYERS = [
    {"__main__", "cli", "api"},
    {"recipe"},
    {"report"},
    {"pipelines"},
    {"tasks"},
    {"training"},
    {"alignment", "keyword_search"},
    {"models"},
    {"objectives"},
    {"encoders"},
    {"decoding"},
    {"hmm"},
    {"nn", "data"},
    {"corpora", "importer", "scoring", "features", "config", "datadir", "audio"},
    {"runtime"},
    {"io"},
    {"errors", "types", "__init__"},
]
DEPTH = {name: depth for depth, row in enumerate(LAYERS) for name in row}


def iterate_imports():
    """Yield the name components of the importing and of the imported module, for each import in the package."""
    for path in (ROOT / "recrep").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]:
                    yield path.relative_to(ROOT / "recrep").with_suffix("").parts, name.split(".")


def test_no_module_imports_from_a_higher_layer():
    internal_imports = [(module, name) for module, name in iterate_imports() if name[0] == "recrep" and name[1:]]
    assert internal_imports
    assert [(module, name) for module, name in internal_imports if DEPTH[name[1]] < DEPTH[module[0]]] == []


def test_only_one_module_imports_kaldiio():
    assert {module for module, name in iterate_imports() if name[0] == "kaldiio"} == {("io", "ark")}


def test_quick_commands_do_not_load_torch():
    packages = ("cli", "recipe", "corpora", "importer", "features", "scoring", "config", "datadir", "audio", "io")
    modules = [f"recrep.{name}.{path.stem}" for name in packages for path in (ROOT / "recrep" / name).glob("[!_]*.py")]
    code = f"import sys, {', '.join(modules)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_every_public_name_resolves():
    assert [getattr(recrep, name).__name__ for name in recrep.__all__] == recrep.__all__
