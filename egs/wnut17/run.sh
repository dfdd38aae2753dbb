#!/usr/bin/env bash
# WNUT-17: a tagger of new and rare entities in social media.
# The settings are in conf/.
# shellcheck source=utils/text_recipe.sh
. "$(dirname "$0")/../../utils/text_recipe.sh"

run_text_stages wnut17 https://github.com/leondz/emerging_entities_17/archive/refs/heads/master.tar.gz
