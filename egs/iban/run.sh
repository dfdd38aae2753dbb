#!/usr/bin/env bash
# Iban: a recogniser from one hour of radio news, scored on dev, on every third test utterance and on the whole test set.
# The settings are in conf/.
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"
count_spaces=true

if begin_stage 0 "Download and unpack"; then
  unpack_corpus https://github.com/sarahjuan/iban/archive/refs/heads/master.tar.gz
fi

if begin_stage 1 "Prepare data directories"; then
  prepare_corpus iban
fi

if begin_stage 2 "Compute features"; then
  compute_set_features "$train_set" "$unlabelled_set" dev test_third test
fi

if begin_stage 3 "Pretrain the representation, without transcripts"; then
  pretrain_encoder "data/${train_set}_$feats" "data/dev_$feats"
fi

if begin_stage 4 "Train the recogniser"; then
  train_recogniser "data/${train_set}_$feats" "data/dev_$feats" "$exp/asr"
fi

if begin_stage 5 "Decode and score"; then
  # dev has the training set's speakers, and the settings are chosen on it. The test speakers are new.
  for set in dev test_third test; do decode_and_score "$train_set" "$set"; done
fi

if begin_stage 8 "Export learned features"; then
  for set in "$train_set" dev test_third test; do extract_features "data/${set}_$feats" "$exp/export/$set"; done
fi

if begin_stage 9 "Report"; then
  write_report
fi
