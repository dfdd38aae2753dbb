# shellcheck shell=bash
# Sourced by the text recipes, whose stages are all alike.
# shellcheck source=utils/recipe.sh
. "$(dirname "${BASH_SOURCE[0]}")/recipe.sh"

# run_text_stages CORPUS DEFAULT_URL
run_text_stages() {
  local set
  if begin_stage 0 "Download and unpack"; then
    unpack_corpus "$2"
  fi

  if begin_stage 1 "Prepare the sets"; then
    prepare_corpus "$1"
  fi

  if begin_stage 2 "Make word vectors, unless --embeddings gives them" && [ -z "$embeddings" ]; then
    embeddings=data/$vectors
    run_step recrep vectors --dim "$vectors_dim" --words data/train --words data/dev --words data/test \
      "$vectors_model" "$embeddings"
  fi

  if begin_stage 4 "Train the tagger"; then
    run_training '' --config "$exp/conf/tagger.yaml" --embeddings "$embeddings" --dev data/dev data/train "$exp/tagger"
  fi

  if begin_stage 5 "Tag and score"; then
    for set in dev test; do
      decode_data "$exp/tagger" "data/$set" "$exp/tagger/decode_$set"
      run_step recrep score spans "data/$set" "$exp/tagger/decode_$set" --details "$exp/tagger/decode_$set/score_spans"
    done
  fi

  if begin_stage 9 "Report"; then
    write_report
  fi
}
