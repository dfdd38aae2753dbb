#!/usr/bin/env bash
# Trains one Kaldi system twice, on MFCCs and on a run's exported features, and prints both WERs.
#
# usage: local/kaldi_compare.sh [WORK [TAG]]
#   WORK   the work directory of a finished run.sh (default: the recipe's directory)
#   TAG    the run (default: default)
# Kaldi's programs must be on PATH. Everything is written to WORK/exp/TAG/kaldi.
set -euo pipefail
case ${1-} in -*) sed -n '2,7s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;; esac
# shellcheck source=egs/an4/local/kaldi_common.sh
. "$(dirname "$0")/kaldi_common.sh"
cd "${1:-$script_directory/..}"
exp=exp/${2:-default}
check_finished_run "$PWD" "$PWD/$exp"

# Kaldi's own MFCCs, with its default settings.
for set in train dev test; do
  data=$exp/kaldi/mfcc/data/$set
  mkdir -p "$data"
  cp "data/$set"/{text,utt2spk,spk2utt} "$data"
  {
    compute-mfcc-feats "scp:data/$set/wav.scp" "ark,scp:$data/feats.ark,$data/feats.scp"
    compute-cmvn-stats "--spk2utt=ark:$data/spk2utt" "scp:$data/feats.scp" "ark,scp:$data/cmvn.ark,$data/cmvn.scp"
  } 2>"$data/log" || exit_with_error "Kaldi failed; see $PWD/$data/log."
done

# Only the data directories differ: an export goes wherever Kaldi takes MFCCs.
mfcc=$("$script_directory/kaldi_mono.sh" data/lexicon.txt "$exp/asr/lm.arpa" "$exp/kaldi/mfcc/data" "$exp/kaldi/mfcc")
echo "MFCCs:   $mfcc"
learned=$("$script_directory/kaldi_mono.sh" data/lexicon.txt "$exp/asr/lm.arpa" "$exp/export" "$exp/kaldi/learned")
echo "recrep:  $learned"
