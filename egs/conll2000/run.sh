#!/usr/bin/env bash
# CoNLL-2000: a tagger that cuts English sentences into chunks.
# The settings are in conf/.
# shellcheck source=utils/text_recipe.sh
. "$(dirname "$0")/../../utils/text_recipe.sh"

run_text_stages conll2000 https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/conll2000.zip
