#!/usr/bin/env bash
# AN4: from the archive to a recogniser, its scores, and learned features for Kaldi.
# The settings are in conf/.
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"

# Under --variant noisy every set is a noisy copy, and the clean training audio is the second view.
noisy=''
if [ "$train_set" = train_noisy ]; then noisy=_noisy view=data/train_$feats; fi

if begin_stage 0 "Download and unpack"; then
  unpack_corpus https://github.com/cmusphinx/an4/archive/refs/heads/master.tar.gz
fi

if begin_stage 1 "Prepare data directories"; then
  # dev is speakers held out of the corpus's training set.
  prepare_corpus an4
  for set in ${noisy:+train dev test}; do run_step recrep add-noise --snr 5 ${nj:+--nj "$nj"} "data/$set" "data/${set}_noisy"; done
fi

if begin_stage 2 "Compute features"; then
  compute_set_features train "train$noisy" "dev$noisy" "test$noisy" "$unlabelled_set"
fi

if begin_stage 3 "Pretrain the representation, without transcripts"; then
  pretrain_encoder "data/train${noisy}_$feats" "data/dev${noisy}_$feats"
fi

if begin_stage 4 "Train the recogniser"; then
  train_recogniser "data/train${noisy}_$feats" "data/dev${noisy}_$feats" "$exp/asr"
fi

if begin_stage 5 "Decode and score"; then
  # The epoch was chosen on dev, so only the test score is an unbiased estimate.
  for set in dev test; do decode_and_score "train$noisy" "$set$noisy"; done
fi

if begin_stage 8 "Export learned features"; then
  for set in train dev test; do extract_features "data/$set${noisy}_$feats" "$exp/export/$set"; done
fi

if begin_stage 9 "Report"; then
  write_report
fi
