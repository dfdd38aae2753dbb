"""Installs the peers into a separate directory, so that their version pins do not affect recrep's environment."""

import os
import shutil
import subprocess
import sys
from importlib import invalidate_caches
from pathlib import Path

from recrep import RecrepError

_INSTALL_DIRECTORY = Path(__file__).resolve().with_name("installed") / sys.implementation.cache_tag
# Each with those of its dependencies that recrep lacks.
_PACKAGES = {
    "espnet": ["espnet==202511", "typeguard"],
    "flashlight-text": ["flashlight-text==0.0.7"],
    "hmmlearn": ["hmmlearn==0.3.3"],
    "jiwer": ["jiwer==4.0.0", "rapidfuzz", "click"],
    "kaldi-native-fbank": ["kaldi-native-fbank==1.24.0"],
    "lhotse": [
        "lhotse==2.0.1",
        "audioread",
        "click",
        "cytoolz",
        "toolz",
        "intervaltree",
        "sortedcontainers",
        "tabulate",
    ],
    "pyctcdecode": ["pyctcdecode==0.5.0", "pygtrie", "kenlm==0.3.0"],
}


def install_peers(*names: str) -> None:
    """Install the peers `names` if necessary, and make them importable in this process and its children."""
    for directory in (_INSTALL_DIRECTORY / name for name in names):
        if not (directory / ".done").exists():
            shutil.rmtree(directory, ignore_errors=True)
            pip = [sys.executable, "-m", "pip", "install", "-qq", "--no-deps", "--target", str(directory)]
            if subprocess.run([*pip, *_PACKAGES[directory.name]], stdout=sys.stderr, check=False).returncode:
                raise RecrepError(f"{directory.name} did not install.")
            (directory / ".done").touch()
        sys.path.append(str(directory))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(directory)]))
    invalidate_caches()


def find_program(*names: str) -> str:
    """Return the path of the first of `names` that is on PATH."""
    if (path := next(filter(None, map(shutil.which, names)), None)) is None:
        raise RecrepError(f"{names[0]} is not on PATH. See docs/speed.md.")
    return path
