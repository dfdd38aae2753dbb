#!/usr/bin/env bash
# TIMIT: a phone recogniser, and phone-like units from the audio of train, both scored in 39 phones.
# Pass --corpus; see README.md. The settings are in conf/.
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"

if begin_stage 0 "Unpack"; then
  unpack_corpus ''
fi

if begin_stage 1 "Prepare data directories"; then
  prepare_corpus timit
fi

if begin_stage 2 "Compute features"; then
  compute_set_features train dev test "$train_set" "$unlabelled_set"
fi

if begin_stage 3 "Pretrain the representation, without transcripts"; then
  pretrain_encoder "data/train_$feats" ''
fi

if begin_stage 4 "Train the recogniser"; then
  train_recogniser "data/${train_set}_$feats" "data/dev_$feats" "$exp/asr"
fi

if begin_stage 5 "Decode and score"; then
  for set in dev test; do decode_and_score "$train_set" "$set"; done
fi

if begin_stage 6 "Discover acoustic units, without transcripts"; then
  discover_units "data/train_$feats" "$exp/units"
fi

if begin_stage 7 "Label the audio with units and score them"; then
  label_units timit train dev test
fi

if begin_stage 8 "Export learned features"; then
  for set in train dev test; do extract_features "data/${set}_$feats" "$exp/export/$set"; done
fi

if begin_stage 9 "Report"; then
  draw_tsne timit test "data/test_$feats" aa,ae,uw,ih,eh,ow
  write_report
fi
