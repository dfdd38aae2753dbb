# shellcheck shell=bash disable=SC2034
# Sourced by each run.sh, which then runs in the work directory with these variables:
#   exp            the run's directory, exp/<tag>
#   kind, feats    fbank, mfcc or pretrained, and the suffix of the data directories that hold such features
#   feature_conf   the file with their options
#   pretrains      true or false
#   unit           the recogniser's output unit: char, phone, word or sentencepiece
#   unit_source    the input of unit discovery: features or recrep
#   train_set, unlabelled_set   the sets that the recogniser is trained on; the second may be empty
# A recipe that sets `imports` first also takes the options of `recrep import`, into import_options.
# After sourcing this file, a recipe may set:
#   view           the data directory with the second view
#   count_spaces   true, to count spaces in the CER
#   keep_text      true, to train and score without normalising the transcripts
#   train_options  more options for stages 3 and 4
set -euo pipefail

utils=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd -P)
arguments=("$@")
# shellcheck source=utils/parse_options.sh
. "$utils/parse_options.sh"
# shellcheck source=utils/path.sh
. "$utils/path.sh"
PATH=$PATH:$utils

work=${work:-$recipe}

# The script starts again under one recrep process, which locks the work directory and runs every step.
# bash 3.2 takes an empty array for an unset one, hence ${array[@]+...}.
[ -n "${RECREP_SOCKET-}" ] || exec recrep recipe serve "$work" "$BASH" "-${-//[^x]/}e" "$0" ${arguments[@]+"${arguments[@]}"}
socket=$RECREP_SOCKET
unset RECREP_SOCKET

# call_recrep ARGUMENT...: runs `recrep ARGUMENT...` in that process.
call_recrep() {
  local request=("$PWD") name stdout status
  for name in $(compgen -e); do request+=("$name=${!name-}"); done
  printf '%s\0' $((${#request[@]} + 1 + $#)) "${request[@]}" '' "$@" >&"$socket"
  { IFS='' read -r -d '' stdout && read -r status; } <&"$socket" 2>/dev/null || exit
  printf %s "$stdout"
  return "$status"
}

# read_settings: sets the variables that `recrep recipe set-up` prints.
exp='' kind='' feats='' feature_conf='' pretrains='' unit='' unit_source='' train_set='' unlabelled_set=''
multi_view='' frozen='' vectors='' vectors_model='' vectors_dim='' hears_unlabelled='' reads_lexicon=''
export_layer='' export_dim='' export_paste='' aligner_assignments=''
read_settings() {
  variables=$(call_recrep recipe set-up ${settings[@]+"${settings[@]}"} "$recipe" "$work")
  eval "$variables"
}

read_settings
installer=$utils/../tools/install.sh
if [ "$kind" = pretrained ] && [ -z "${RECREP_VENV-}" ] && [ -x "$installer" ]; then "$installer" --pretrained >&2; fi
cd -P "$work"
work=$PWD
view=data/view count_spaces='' keep_text='' train_options=() stale_options=()

# is_stage_requested N
is_stage_requested() {
  [ "$1" -ge "$stage" ] && [ "$1" -le "$stop_stage" ] && ! is_stage_skipped "$1"
}

# is_stage_skipped N
is_stage_skipped() {
  case " $skip_stages " in *" $1 "*) return 0 ;; *) return 1 ;; esac
}

# begin_stage N TITLE: true up to --stop-stage. In a stage that was not requested, steps are only checked.
begin_stage() {
  current_stage=$1 active=false
  [ "$1" -le "$stop_stage" ] || return 1
  is_stage_requested "$1" || return 0
  active=true
  printf '\n[%s] Stage %s: %s\n' "$(date +%T)" "$1" "$2" >&2
}

# run_step [--ignore FILE] recrep COMMAND ... OUTPUT: runs the command unless OUTPUT is up to date.
# Each argument with a slash in it is an input.
run_step() {
  local options=(--stage "$current_stage" ${stale_options[@]+"${stale_options[@]}"}) stale_entry
  if $active; then
    call_recrep recipe step "${options[@]}" ${force:+--force} "--cmd=$cmd" "$@"
  else
    stale_entry=$(call_recrep recipe step --check "${options[@]}" "$@")
    [ -z "$stale_entry" ] || stale_options+=(--stale "$stale_entry")
  fi
}

is_model() { [ -f "$1/model.json" ]; }

has_only_features() { [ -f "$1/feats.scp" ] && [ ! -f "$1/wav.scp" ]; }

uses_unlabelled_set() { [ -n "$unlabelled_set" ] && { $hears_unlabelled || [ -z "${imports-}" ]; }; }

# get_lexicon: prints the path of --lexicon, else that of the corpus's lexicon if the settings use one.
get_lexicon() {
  if [ -n "$lexicon" ]; then
    printf '%s\n' "$lexicon"
  elif $reads_lexicon && [ -f data/lexicon.txt ]; then
    echo data/lexicon.txt
  fi
}

# get_corpus_module CORPUS: prints the recipe's local/corpus.py if there is one, else the name CORPUS.
get_corpus_module() {
  if [ -f "$recipe/local/corpus.py" ]; then printf '%s\n' "$recipe/local/corpus.py"; else echo "$1"; fi
}

# unpack_corpus DEFAULT_URL: the URL may be empty. Without --corpus, a corpus that is there already stays.
unpack_corpus() {
  if [ -z "$corpus$1" ] && [ ! -e downloads/corpus ]; then
    ! $active || exit_with_error "this corpus cannot be downloaded. Pass --corpus; see $recipe/README.md."
    return 0
  fi
  if [ -n "$corpus" ] || [ ! -e downloads/corpus ]; then run_step recrep unpack "${corpus:-$1}" downloads; fi
}

# prepare_corpus CORPUS: writes data/<set> for each of its sets.
prepare_corpus() {
  run_step recrep prepare "$(get_corpus_module "$1")" downloads/corpus data
}

# compute_features DATA OUT: if DATA has features and no audio, OUT refers to those features.
compute_features() {
  if has_only_features "$1"; then
    cmd='' run_step recrep recipe combine --features "$@"
  else
    run_step recrep features "$kind" --config "$feature_conf" ${nj:+--nj "$nj"} ${ngpu:+--ngpu "$ngpu"} "$@"
  fi
}

# compute_set_features SET...: writes data/<set>_$feats. It skips empty and repeated names.
# Pretrained features are slow and large, so the sets after a first one named `all` refer to its archives.
compute_set_features() {
  local set finished_sets=' '
  for set in "$@"; do
    case $finished_sets in *" $set "*) continue ;; esac
    [ -n "$set" ] || continue
    if [ "$kind" = pretrained ] && [ "$1" = all ] && [ "$set" != all ] && [ -f "data/$set/wav.scp" ]; then
      cmd='' run_step recrep recipe subset-features ${nj:+--nj "$nj"} ${ngpu:+--ngpu "$ngpu"} \
        "data/all_$feats" "data/$set" "data/${set}_$feats"
    else
      compute_features "data/$set" "data/${set}_$feats"
    fi
    finished_sets="$finished_sets$set "
  done
}

# run_training IGNORED_FILE OPTION... TRAIN MODEL: IGNORED_FILE may be empty.
run_training() {
  run_step ${1:+--ignore "$1"} recrep train ${force:+--force} ${nj:+--nj "$nj"} ${ngpu:+--ngpu "$ngpu"} "${@:2}"
}

# has_other_utterances DATA OTHER: true if OTHER has an utterance that DATA lacks.
has_other_utterances() {
  [ -f "$1/utt2spk" ] && [ -f "$2/utt2spk" ] &&
    ! awk 'NR == FNR { known[$1]; next } !($1 in known) { exit 1 }' "$1/utt2spk" "$2/utt2spk"
}

# pretrain_encoder TRAIN DEV: writes $exp/pretrain from TRAIN and the unlabelled set. DEV may be empty.
pretrain_encoder() {
  local active=$active data=$1 unlabelled=data/${unlabelled_set}_$feats
  local options=(--config "$exp/conf/pretrain.yaml" ${2:+--dev "$2"})
  if ! $pretrains; then
    ! $active || echo "this run has no pretraining" >&2
    return 0
  fi
  if ! $active && ! is_model "$exp/pretrain" && is_stage_requested 4 && ! is_stage_skipped "$current_stage"; then
    echo "stage 4 starts from $exp/pretrain, which is missing, so stage $current_stage runs too" >&2
    active=true
  fi
  if [ -n "$unlabelled_set" ] && has_other_utterances "$data" "$unlabelled"; then
    data=${1%"_$feats"}+${unlabelled_set}_$feats
    cmd='' run_step recrep recipe combine --features "$1" "$unlabelled" "$data"
  fi
  if $multi_view; then options+=(--view "$view"); fi
  run_training text "${options[@]}" ${train_options[@]+"${train_options[@]}"} "$data" "$exp/pretrain"
}

# train_recogniser TRAIN DEV MODEL: starts from --init, else from the pretrained model if there is one.
train_recogniser() {
  local options=(--config "$exp/conf/asr.yaml" --dev "$2") lexicon_path
  lexicon_path=$(get_lexicon)
  if [ -n "$init" ]; then
    options+=(--init "$init")
    if $active; then call_recrep recipe check-unseen "$init" "$2"; fi
  elif $pretrains && [ "$unit_source" != recrep ] && is_model "$exp/pretrain"; then
    # With unit_source=recrep, the pretrained model may have been trained on the test audio.
    options+=(--init "$exp/pretrain")
  fi
  options+=(${lexicon_path:+--lexicon "$lexicon_path"} ${lm:+--lm "$lm"} ${alignments:+--alignments "$alignments"})
  options+=(${lm_text:+--lm-text "$lm_text"} ${graphemes:+--graphemes "$graphemes"} ${keep_text:+--keep-text})
  if uses_unlabelled_set; then options+=(--unlabelled "data/${unlabelled_set}_$feats"); fi
  if $multi_view && ! $frozen; then options+=(--view "$view"); fi
  run_training '' "${options[@]}" ${train_options[@]+"${train_options[@]}"} "$1" "$3"
}

# decode_data [OPTION...] MODEL DATA OUT
decode_data() {
  run_step --ignore text recrep decode ${nj:+--nj "$nj"} ${ngpu:+--ngpu "$ngpu"} "$@"
}

# score_transcripts TRAIN DATA DECODE: writes DECODE/score_<unit>.
# DATA is checked for overlap with TRAIN, which is a data directory, a model or empty.
score_transcripts() {
  local scoring_unit scoring_units="word char" lexicon_path options
  if [ "$unit" = phone ]; then scoring_units=phone; fi
  lexicon_path=$(get_lexicon)
  for scoring_unit in $scoring_units; do
    options=(--unit "$scoring_unit" ${keep_text:+--keep-text})
    case $scoring_unit in
      char) options+=(${count_spaces:+--spaces} ${graphemes:+--graphemes "$graphemes"}) ;;
      phone) options+=(${lexicon_path:+--lexicon "$lexicon_path"}) ;; # Without one, the transcripts are phones.
    esac
    run_step recrep score wer "${options[@]}" ${1:+--train "$1"} ${nj:+--nj "$nj"} \
      --utt2spk "$2/utt2spk" "$2/text" "$3/text" --details "$3/score_$scoring_unit"
  done
}

# decode_and_score TRAIN_SET SET: TRAIN_SET is empty if the transcribed training data is not one set.
decode_and_score() {
  local training_data=data/$1
  # A model's directory records all the data that went into it.
  if [ -z "$1" ] || [ -n "$init" ] || uses_unlabelled_set; then training_data=$exp/asr; fi
  decode_data "$exp/asr" "data/${2}_$feats" "$exp/asr/decode_$2"
  score_transcripts "$training_data" "data/$2" "$exp/asr/decode_$2"
}

# discover_units DATA MODEL
discover_units() {
  local options=(--config "$exp/conf/units.yaml")
  if [ "$unit_source" = recrep ]; then options+=(--init "$exp/pretrain"); fi
  run_training text "${options[@]}" "$@"
}

# prepare_alignments CORPUS: writes the corpus's phone times as data/alignments/<set>.ctm.
prepare_alignments() {
  local module
  module=$(get_corpus_module "$1")
  [ -e downloads/corpus ] || return 0
  if [ "$module" = "$1" ] || grep -qw alignments "$module"; then
    run_step recrep prepare --alignments "$module" downloads/corpus data/alignments
  fi
}

# label_units CORPUS SET...: labels each set with units, and scores those that have a data/alignments/<set>.ctm.
label_units() {
  local set
  for set in "${@:2}"; do decode_data "$exp/units" "data/${set}_$feats" "$exp/units/decode_$set"; done
  prepare_alignments "$1"
  for set in "${@:2}"; do
    if [ -f "data/alignments/$set.ctm" ]; then score_units "data/alignments/$set.ctm" "$exp/units/decode_$set"; fi
  done
}

# score_units CTM DECODE: writes DECODE/score_units.
score_units() {
  run_step recrep score units "$1" "$2/units.ctm" --details "$2/score_units"
}

# extract_features DATA OUT: uses the recogniser if there is one, else the pretrained model, else the unit model.
extract_features() {
  local model=$exp/asr fallback
  for fallback in "$exp/pretrain" "$exp/units"; do
    if ! is_model "$model" && is_model "$fallback"; then model=$fallback; fi
  done
  run_step recrep extract ${export_layer:+--layer "$export_layer"} ${export_dim:+--dim "$export_dim"} \
    ${export_paste:+--paste} ${nj:+--nj "$nj"} ${ngpu:+--ngpu "$ngpu"} "$model" "$@"
}

# draw_tsne CORPUS SET INPUT [PHONES]: plots the set's input features, in INPUT, and its learned features.
draw_tsne() {
  local ctm=data/alignments/$2.ctm
  prepare_alignments "$1"
  [ -f "$ctm" ] || return 0
  if [ -f "$3/feats.scp" ]; then run_step recrep tsne ${4:+--phones "$4"} "$ctm" "$3" "$exp/tsne/input"; fi
  if [ -f "$exp/export/$2/feats.scp" ]; then
    run_step recrep tsne ${4:+--phones "$4"} "$ctm" "$exp/export/$2" "$exp/tsne/learned"
  fi
}

# write_report: writes the run's page, and prints its tables and the paths of its outputs.
write_report() {
  cmd='' run_step recrep report "$exp"
  $active || return 0
  echo && cat "$exp/RESULTS.md" && echo
  echo "This report:       $work/$exp/report.html"
  if is_model "$exp/tagger"; then echo "Model and tags:    $work/$exp/tagger"; fi
  if [ -d "$exp/asr" ]; then echo "Model and errors:  $work/$exp/asr"; fi
  if [ -d "$exp/aligned" ]; then echo "Aligned lines:     $work/$exp/aligned/annotations"; fi
  if [ -d "$exp/alignments" ]; then echo "Words and phones:  $work/$exp/alignments/annotations"; fi
  if [ -d "$exp/drafts" ]; then echo "Draft transcripts: $work/$exp/drafts/annotations"; fi
  if is_model "$exp/units"; then echo "Units and labels:  $work/$exp/units"; fi
  if [ -d "$exp/export" ]; then echo "Learned features:  $work/$exp/export"; fi
  if [ -d "$exp/tsne" ]; then echo "Pictures:          $work/$exp/tsne"; fi
}
