"""`recrep new`: copies a recipe into a directory of the user's, where it runs without a checkout."""

import logging
import shlex
import shutil
import sysconfig
from pathlib import Path

from recrep.errors import RecrepError
from recrep.io.text import write_lines
from recrep.types import StrPath

log = logging.getLogger(__name__)

SHARED_VARIANTS_DIRECTORY = "conf/shared"


def new_recipe(recipe: str, out: StrPath) -> None:
    """Copy the shipped recipe named `recipe`, the shared variants and `utils/` into the directory `out`."""
    package_directory = Path(__file__).parents[1]
    root_directory = package_directory / "shipped"  # A wheel has its copy here.
    if not root_directory.is_dir():
        root_directory = package_directory.parent
    recipe_names = sorted(script.parent.name for script in root_directory.glob("egs/*/run.sh"))
    if recipe not in recipe_names:
        raise RecrepError(f"unknown recipe {recipe!r}. Choose from {', '.join(recipe_names)}.")
    recipe_directory = root_directory / "egs" / recipe
    sources = {name: recipe_directory / name for name in ("run.sh", "conf", "local")}
    sources |= {SHARED_VARIANTS_DIRECTORY: root_directory / "egs/conf", "utils": root_directory / "utils"}
    sources = {name: source for name, source in sources.items() if source.exists()}
    output_directory = Path(out)
    if conflicts := [name for name in sources if (output_directory / name).exists()]:
        raise RecrepError(f"{output_directory / conflicts[0]}: exists already. Choose another directory.")
    for name, source in sources.items():
        for file in [source] if source.is_file() else source.glob("[!.]*.*"):
            _copy_file(file, output_directory / name / file.relative_to(source))
    _write_path_script(output_directory / "utils/path.sh")
    script = output_directory / "run.sh"
    log.info("%s: ready. Its settings are in conf/, and `%s --help` lists its options", out, script)


def _copy_file(source: Path, destination: Path) -> None:
    content = source.read_bytes().replace(b"/../../utils/", b"/utils/")
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_bytes(content)
    if source.suffix == ".sh" and content.startswith(b"#!"):  # A wheel does not keep the executable bit.
        destination.chmod(destination.stat().st_mode | 0o111)


def _write_path_script(path: Path) -> None:
    executable = shutil.which("recrep", path=sysconfig.get_path("scripts")) or shutil.which("recrep") or "."
    lines = [
        "# Source it to put recrep on PATH: the one that made this directory, unless RECREP_VENV names another.",
        f"recrep_bin={shlex.quote(str(Path(executable).absolute().parent))}",
        'if [ -n "${RECREP_VENV-}" ]; then recrep_bin=$RECREP_VENV/bin; fi',
        'export PATH="$recrep_bin:$PATH"',
    ]
    write_lines(path, lines)
