#!/usr/bin/env bash
# Installs what the tests need and runs them. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/install.sh --dev
exec tools/venv/bin/python -m pytest "$@"
