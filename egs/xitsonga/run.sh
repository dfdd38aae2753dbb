#!/usr/bin/env bash
# Xitsonga: phone-like units on the ZeroSpeech 2015 subset. Pass --corpus; see README.md.
# The settings are in conf/.
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"

if begin_stage 0 "Unpack"; then
  unpack_corpus ''
fi

if begin_stage 1 "Prepare data directories"; then
  prepare_corpus xitsonga
fi

if begin_stage 2 "Compute features"; then
  compute_features data/all "data/all_$feats"
fi

if begin_stage 3 "Pretrain the representation, without transcripts"; then
  pretrain_encoder "data/all_$feats" ''
fi

if begin_stage 6 "Discover acoustic units, without transcripts"; then
  discover_units "data/all_$feats" "$exp/units"
fi

if begin_stage 7 "Label the audio with units and score them"; then
  label_units xitsonga all
fi

if begin_stage 8 "Export learned features"; then
  extract_features "data/all_$feats" "$exp/export/all"
fi

if begin_stage 9 "Report"; then
  write_report
fi
