#!/usr/bin/env bash
# Installs recrep into tools/venv, with the CPU build of torch unless there is an NVIDIA GPU.
# Returns at once if that is done already.
#
# usage: [PYTHON=python3.12] tools/install.sh [--dev | --pretrained]
#   --pretrained   also install what pretrained features need
#   --dev          that, and the test and lint tools
set -euo pipefail
root=$(CDPATH='' cd "$(dirname "$0")/.." && pwd -P)
venv=$root/tools/venv
torch=torch==2.13.0

case ${1-} in
  '') extras='' ;;
  --dev) extras='[dev]' ;;
  --pretrained) extras='[pretrained]' ;;
  *) sed -n '2,7s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;;
esac

# An environment holds its own path, so a moved checkout needs a new one.
expected="$root $(cksum <"$root/setup.py")"
installed=$(cat "$venv/.installed" 2>/dev/null || true)
case $installed in
  "$expected [dev]" | "$expected $extras" | "$expected ${extras:-[pretrained]}") exit 0 ;;
  "$root "*) recreate='' ;;
  *) recreate=true ;;
esac

is_supported_python() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11, 4))' 2>/dev/null; }
if [ -z "${PYTHON-}" ]; then
  for PYTHON in python3 python3.13 python3.12 python3.11; do is_supported_python "$PYTHON" && break; done
fi
is_supported_python "$PYTHON" || { echo "error: recrep needs Python 3.11.4 or later. Name it with PYTHON=..." >&2 && exit 1; }

echo "Installing recrep into $venv (once; about 1 GB)"
if [ -n "$recreate" ]; then "$PYTHON" -m venv --clear "$venv"; fi
pip_install() { "$venv/bin/python" -m pip install --disable-pip-version-check -qq "$@"; }

# On Linux, PyPI's torch brings gigabytes of CUDA. Prefer a local wheel, then PyTorch's CPU build.
if [ "$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then
  pip_install --no-deps --no-index "$torch" 2>/dev/null ||
    pip_install --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu "$torch" ||
    echo "warning: no CPU build of torch is available; installing the default build" >&2
fi
if ! pip_install 'ctc-segmentation>=1.7.5' 2>/dev/null; then
  echo "warning: ctc-segmentation did not build, so \`recrep align\` will not work. It needs a C compiler." >&2
  export RECREP_NO_ALIGN=1
fi
pip_install "$torch" --editable "$root$extras"
echo "$expected $extras" >"$venv/.installed"
