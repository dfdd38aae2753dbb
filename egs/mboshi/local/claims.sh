#!/usr/bin/env bash
# The runs behind docs/claims.md: each of the paper's models, with three seeds. Options go to run.sh.
set -euo pipefail

for seed in 0 1 2; do
  for model in claims_baseline recrep_delta0 recrep recrep_h recrep_p recrep_h_p stoccon claims_unlabelled; do
    "$(dirname "$0")/../run.sh" --variant claims --variant "$model" --seed "$seed" --skip-stages "6 7 8" "$@"
  done
done
