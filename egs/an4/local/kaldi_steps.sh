#!/usr/bin/env bash
# Runs Kaldi's own scripts, unchanged, on a run's exported features: monophones, then triphones. Prints their WERs.
#
# usage: local/kaldi_steps.sh KALDI_ROOT [WORK [TAG [OUT]]]
#   KALDI_ROOT   Kaldi's source, of which only egs/wsj/s5/steps and utils are used; its programs must be on PATH
#   WORK         the work directory of a finished run.sh (default: the recipe's directory)
#   TAG          the run (default: default)
#   OUT          where everything is written (default: WORK/exp/TAG/kaldi/steps)
set -euo pipefail
case ${1--} in -*) sed -n '2,8s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;; esac
# shellcheck source=egs/an4/local/kaldi_common.sh
. "$(dirname "$0")/kaldi_common.sh"
[ -x "$1/egs/wsj/s5/steps/train_mono.sh" ] || exit_with_error "$1: has no egs/wsj/s5/steps. KALDI_ROOT must be the root of Kaldi's source tree."
scripts=$(get_absolute_path "$1/egs/wsj/s5")
work=$(get_absolute_path "${2:-$script_directory/..}")
exp=$work/exp/${3:-default}
check_finished_run "$work" "$exp"
output_directory=${4:-$exp/kaldi/steps}
mkdir -p "$output_directory/local"
CDPATH='' cd "$output_directory"

# The layout that Kaldi's scripts expect around them.
ln -sfn "$scripts/steps" "$scripts/utils" .
ln -sf ../steps/score_kaldi.sh local/score.sh
touch path.sh
export PATH=$PWD/utils:$PATH LC_ALL=C
: >log
run_logged() { "$@" >>log 2>&1 || exit_with_error "$1 failed; see $PWD/log."; }

for set in train dev test; do
  run_logged utils/validate_data_dir.sh "$exp/export/$set"
  # Kaldi splits a data directory in place, so it gets a copy of the tables.
  run_logged utils/copy_data_dir.sh "$exp/export/$set" "data/$set"
done
echo "utils/validate_data_dir.sh accepts train, dev and test."

dict=data/local/dict
mkdir -p "$dict"
{ echo '<unk> sil' && cat "$work/data/lexicon.txt"; } | sort -u >"$dict/lexicon.txt"
rm -f "$dict/lexiconp.txt" # Kaldi would prefer an earlier run's.
echo sil | tee "$dict/silence_phones.txt" >"$dict/optional_silence.txt"
cut -d ' ' -f 2- "$dict/lexicon.txt" | tr ' ' '\n' | grep -vx sil | sort -u >"$dict/nonsilence_phones.txt"
run_logged utils/prepare_lang.sh "$dict" '<unk>' data/local/lang data/lang
gzip -c "$exp/asr/lm.arpa" >data/local/lm.arpa.gz
run_logged utils/format_lm.sh data/lang data/local/lm.arpa.gz "$dict/lexicon.txt" data/lang_test

# decode_and_score SYSTEM: test is scored at the language model weight and word penalty that are best on dev.
decode_and_score() {
  local set best_settings=exp/$1/decode_dev/scoring_kaldi/wer_details
  run_logged utils/mkgraph.sh data/lang_test "exp/$1" "exp/$1/graph"
  for set in dev test; do run_logged steps/decode.sh --nj 1 "exp/$1/graph" "data/$set" "exp/$1/decode_$set"; done
  for set in dev test; do
    printf '%-5s %-5s' "$1" "$set"
    grep '^%WER' "exp/$1/decode_$set/wer_$(cat "$best_settings/lmwt")_$(cat "$best_settings/wip")"
  done
}

run_logged steps/train_mono.sh --nj 1 data/train data/lang exp/mono
decode_and_score mono
run_logged steps/align_si.sh --nj 1 data/train data/lang exp/mono exp/mono_ali
# Few states and Gaussians, for half an hour of speech.
run_logged steps/train_deltas.sh 300 3000 data/train data/lang exp/mono_ali exp/tri
decode_and_score tri
