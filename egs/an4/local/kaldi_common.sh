# shellcheck shell=bash
# Sourced by the scripts that train Kaldi systems on the outputs of a finished run.

exit_with_error() { echo "error: $*" >&2 && exit 1; }
get_absolute_path() { (CDPATH='' cd "$1" 2>/dev/null && pwd -P) || exit_with_error "$1: no such directory."; }
# shellcheck disable=SC2034  # The scripts that source this file use it.
script_directory=$(get_absolute_path "$(dirname "${BASH_SOURCE[0]}")")

# check_finished_run WORK EXP
check_finished_run() {
  local file
  command -v gmm-est >/dev/null ||
    exit_with_error "Kaldi is not on PATH. One way to get it: micromamba create -p DIR -c conda-forge 'kaldi=5.5.1172=cpu*'"
  for file in "$1/data/lexicon.txt" "$2/asr/lm.arpa" "$2"/export/{train,dev,test}/feats.scp; do
    [ -f "$file" ] || exit_with_error "$file: missing. Run run.sh through stage 8 first."
  done
}
