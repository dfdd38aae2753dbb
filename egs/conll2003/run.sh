#!/usr/bin/env bash
# CoNLL-2003: a tagger of named entities in English news. Pass --corpus; see README.md.
# The settings are in conf/.
# shellcheck source=utils/text_recipe.sh
. "$(dirname "$0")/../../utils/text_recipe.sh"

run_text_stages conll2003 ''
