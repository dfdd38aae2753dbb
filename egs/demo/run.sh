#!/usr/bin/env bash
# The demo: synthesises a small corpus and runs every stage on it. It downloads no data.
# The settings are in conf/.
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"

if begin_stage 0 "Synthesise the corpus"; then
  if [ -n "$corpus" ]; then unpack_corpus "$corpus"; else run_step recrep synthesise ${nj:+--nj "$nj"} downloads; fi
fi

if begin_stage 1 "Prepare data directories"; then
  prepare_corpus demo
fi

if begin_stage 2 "Compute features"; then
  compute_set_features train dev test "$train_set" "$unlabelled_set"
fi

if begin_stage 3 "Pretrain the representation, without transcripts"; then
  pretrain_encoder "data/train_$feats" "data/dev_$feats"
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
  label_units demo dev test
fi

if begin_stage 8 "Export learned features"; then
  for set in train dev test; do extract_features "data/${set}_$feats" "$exp/export/$set"; done
fi

if begin_stage 9 "Report"; then
  draw_tsne demo test "data/test_$feats"
  write_report
fi
