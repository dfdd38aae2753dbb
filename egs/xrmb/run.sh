#!/usr/bin/env bash
# XRMB: features learned with articulator tracks as a second view, then phone recognisers in six folds.
# Pass --corpus; see README.md. The settings are in conf/.
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"
folds="1 2 3 4 5 6"

if begin_stage 0 "Unpack"; then
  unpack_corpus ''
fi

if begin_stage 1 "Prepare data directories"; then
  prepare_corpus xrmb
fi

# XRMB_SEQ.mat has no audio, but features with their time derivatives.
suffix=_$feats vowels=aa,ae,uw,ih,eh,ow
if [ -f data/test/feats.scp ]; then suffix='' vowels='' train_options=(--set encoder.delta_order=0); fi

if begin_stage 2 "Compute features" && [ -n "$suffix" ]; then
  for set in train dev test; do compute_features "data/$set" "data/$set$suffix"; done
  for k in $folds; do
    for set in "fold$k" "part$k"; do compute_features "data/$set" "data/$set$suffix"; done
  done
fi

if begin_stage 3 "Learn the representation from both views, without transcripts"; then
  pretrain_encoder "data/train$suffix" "data/dev$suffix"
fi

if begin_stage 4 "Train a recogniser for each fold"; then
  for k in $folds; do train_recogniser "data/fold$k$suffix" "data/part$((k % 6 + 1))$suffix" "$exp/asr/fold$k"; done
fi

if begin_stage 5 "Decode and score"; then
  decoded=()
  for k in $folds; do
    decoded+=("$exp/asr/fold$k/decode_part$k")
    decode_data "$exp/asr/fold$k" "data/part$k$suffix" "$exp/asr/fold$k/decode_part$k"
    score_transcripts "data/fold$k" "data/part$k" "$exp/asr/fold$k/decode_part$k"
  done
  cmd='' run_step recrep recipe join "${decoded[@]}" "$exp/asr/decode_test"
  score_transcripts '' data/test "$exp/asr/decode_test"
fi

if begin_stage 8 "Export learned features" && $pretrains; then
  extract_features "data/test$suffix" "$exp/export/test"
fi

if begin_stage 9 "Report"; then
  draw_tsne xrmb test "data/test$suffix" "$vowels"
  write_report
fi
