#!/usr/bin/env bash
# The Bayesian GMM-VAE on the pinwheel, with pictures from before and after training. It downloads no data.
# The settings are in conf/.
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"

if begin_stage 1 "Generate the points"; then
  run_step recrep pinwheel data/train
fi

if begin_stage 6 "Discover the arms"; then
  run_training '' --config "$exp/conf/units.yaml" --set units.epochs=0 --set vae.init_epochs=0 data/train "$exp/untrained"
  discover_units data/train "$exp/units"
fi

if begin_stage 7 "Label the points, score them and draw them"; then
  decode_data "$exp/units" data/train "$exp/units/decode_train"
  score_units data/train/arms.ctm "$exp/units/decode_train"
  run_step recrep draw "$exp/untrained" data/train "$exp/pictures/before"
  run_step recrep draw "$exp/units" data/train "$exp/pictures/after"
fi

if begin_stage 9 "Report"; then
  write_report
  if $active; then echo "Pictures:          $work/$exp/pictures"; fi
fi
