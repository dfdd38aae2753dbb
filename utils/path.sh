# shellcheck shell=bash
# Source it to put recrep on PATH. It installs tools/venv on first use, unless RECREP_VENV names
# an environment that has recrep.
recrep_root=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]:-$0}")/.." && pwd -P)
[ -n "${RECREP_VENV-}" ] || "$recrep_root/tools/install.sh" >&2
export PATH="${RECREP_VENV:-$recrep_root/tools/venv}/bin:$PATH"
unset recrep_root
