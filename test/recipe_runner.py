"""Runs a real run.sh with this process as its server, which saves importing torch again."""

import contextlib
import os
import re
import sys
from unittest import mock

from helpers import ROOT

from recrep.cli.main import main
from recrep.config.layers import format_yaml
from recrep.config.loading import load_config_layers


def run_script(script, root_directory, work, *options, status=0):
    """Run `script` from `root_directory`, check its exit status, and return all that it printed."""
    argv = ["recipe", "serve", work, "bash", script, "--work", work, *options]
    output_path = root_directory / "output.log"
    with (
        output_path.open("w", buffering=1) as output_file,
        contextlib.chdir(root_directory),
        contextlib.redirect_stdout(output_file),
        contextlib.redirect_stderr(output_file),
        mock.patch.dict(os.environ, RECREP_VENV=sys.prefix),
    ):
        actual_status = main(list(map(str, argv)))
    output = output_path.read_text()
    assert actual_status == status, output
    return output


def run_recipe(name, root_directory, settings, *options, status=0, work="work"):
    """Run egs/<name> in `root_directory/work`, with `settings` such as "asr.epochs=1" overriding the variants."""
    (root_directory / "small.yaml").write_text(format_yaml(load_config_layers([], settings).values))
    script = ROOT / f"egs/{name}/run.sh"
    return run_script(script, root_directory, work, "--nj", "1", "--config", "small.yaml", *options, status=status)


def find_redone_steps(output):
    """Return the outputs that a run made again."""
    return set(re.findall(r"^(\S+): redoing", output, re.M))
