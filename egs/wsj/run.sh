#!/usr/bin/env bash
# WSJ: a character recogniser from an eighth of the transcripts. Pass --corpus; see README.md.
# The settings are in conf/.
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"
count_spaces=true

if begin_stage 0 "Unpack"; then
  unpack_corpus ''
fi

if begin_stage 1 "Prepare data directories"; then
  prepare_corpus wsj
fi

tests=(dev test)
if [ -d data/test_5k ]; then tests+=(test_5k); fi

if begin_stage 2 "Compute features"; then
  compute_set_features "$train_set" "$unlabelled_set" "${tests[@]}"
fi

if begin_stage 3 "Pretrain the representation, without transcripts"; then
  pretrain_encoder "data/${unlabelled_set:-$train_set}_$feats" "data/dev_$feats"
fi

if begin_stage 4 "Train the recogniser"; then
  train_recogniser "data/${train_set}_$feats" "data/dev_$feats" "$exp/asr"
fi

if begin_stage 5 "Decode and score"; then
  for set in "${tests[@]}"; do decode_and_score "$train_set" "$set"; done
fi

if begin_stage 8 "Export learned features"; then
  for set in "$train_set" "${tests[@]}"; do extract_features "data/${set}_$feats" "$exp/export/$set"; done
fi

if begin_stage 9 "Report"; then
  write_report
fi
