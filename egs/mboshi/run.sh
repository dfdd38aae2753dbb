#!/usr/bin/env bash
# Mboshi: a character recogniser, and phone-like units from the audio of train and dev. Both are scored on dev.
# The settings are in conf/.
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"
count_spaces=true

if begin_stage 0 "Download and unpack"; then
  unpack_corpus https://github.com/besacier/mboshi-french-parallel-corpus/archive/refs/heads/master.tar.gz
fi

if begin_stage 1 "Prepare data directories"; then
  prepare_corpus mboshi
fi

# A copy of the corpus without transcripts has no sets for a recogniser.
recogniser_sets=()
if [ -d data/tune ]; then recogniser_sets=(tune "$train_set" "$unlabelled_set"); fi

if begin_stage 2 "Compute features"; then
  compute_set_features train dev all ${recogniser_sets[@]+"${recogniser_sets[@]}"}
fi

if begin_stage 3 "Pretrain the representation, without transcripts"; then
  # Unit discovery may be trained on dev. The recogniser may not.
  if [ "$unit_source" = recrep ] || [ ! -d data/tune ]; then pretrain_set=all; else pretrain_set=${unlabelled_set:-$train_set}; fi
  pretrain_encoder "data/${pretrain_set}_$feats" ''
fi

if begin_stage 4 "Train the recogniser" && [ -d data/tune ]; then
  train_recogniser "data/${train_set}_$feats" "data/tune_$feats" "$exp/asr"
fi

if begin_stage 5 "Decode and score" && [ -d data/tune ]; then
  for set in tune dev; do decode_and_score "$train_set" "$set"; done
fi

if begin_stage 6 "Discover acoustic units, without transcripts"; then
  discover_units "data/all_$feats" "$exp/units"
fi

if begin_stage 7 "Label the audio with units and score them"; then
  label_units mboshi train dev
fi

if begin_stage 8 "Export learned features"; then
  for set in train dev; do extract_features "data/${set}_$feats" "$exp/export/$set"; done
fi

if begin_stage 9 "Report"; then
  write_report
fi
