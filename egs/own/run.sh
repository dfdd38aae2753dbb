#!/usr/bin/env bash
# Your own recordings: units and features, and with transcripts a recogniser, alignments and drafts.
# --corpus is a directory of audio, a CSV or TSV listing, or a Kaldi data directory. This recipe also takes:
#   --tier NAME       the tier of TextGrids and ELAN files with the transcript, or a pattern; repeatable
#   --channel N       from 0 (default: mix them)
#   --encoding NAME   of text files without a byte-order mark (default: utf-8)
#   --keep-text       keep the transcripts' punctuation and capitals
imports=true
# shellcheck source=utils/recipe.sh
. "$(dirname "$0")/../../utils/recipe.sh"
count_spaces=true

# Without --corpus, the corpus and its import options are those of the last run.
variables=$(call_recrep recipe claim "--corpus=$corpus" ${import_options[@]+"${import_options[@]}"} "$work")
eval "$variables"
case " ${import_options[*]-} " in *" --keep-text "*) keep_text=true ;; esac
case $corpus in *.[cCtT][sS][vV]) source=$corpus ;; *) source=downloads/corpus ;; esac

align_data() { run_step recrep align --keep-going ${nj:+--nj "$nj"} ${ngpu:+--ngpu "$ngpu"} "$@"; }

align_lines() { align_data "$1" data/all "$exp/aligned"; }

if begin_stage 0 "Link or unpack the corpus" && [ "$source" = downloads/corpus ]; then
  if [ -e "$corpus" ] || [ ! -e "$source" ]; then unpack_corpus ''; fi
fi

if begin_stage 1 "Import the recordings, and hold out dev and test"; then
  if has_only_features "$source"; then
    run_step recrep recipe combine --features "$source" data/all
  else
    run_step recrep import ${import_options[@]+"${import_options[@]}"} ${nj:+--nj "$nj"} "$source" data/all
  fi
  # A corpus that was too small to train on may be large enough to adapt to.
  split_again=$force
  if [ -n "$init" ] && [ -z "$train_set" ]; then split_again=true; fi
  force=$split_again run_step recrep recipe split ${init:+--unseen-by "$init"} data/all data
  read_settings
fi

# Long transcripts without times are aligned by a first recogniser, so that the second can be trained on them.
# If there are too few for that to pay, the only recogniser aligns them in stage 5.
sets=() aligning_model='' draft_set=''
if [ -n "$train_set" ]; then
  sets=("$train_set" dev test)
  if [ -f data/all/lines ]; then aligning_model=aligner; fi
  if [ -f data/skip_aligner ]; then aligning_model=asr; fi
  # The set `unlabelled` is `untranscribed` without the held-out speakers, who get drafts too.
  draft_set=$unlabelled_set
  if [ "${unlabelled_set:-unlabelled}" = unlabelled ] && [ -d data/untranscribed ]; then draft_set=untranscribed; fi
elif [ -n "$init" ] && [ "$stop_stage" -ge 4 ]; then
  exit_with_error "--init needs at least 5 transcribed utterances, including 2 that $init was not trained on."
fi

if begin_stage 2 "Compute features"; then
  compute_set_features all heard ${sets[@]+"${sets[@]}"} "$unlabelled_set" "$draft_set"
fi

if begin_stage 3 "Pretrain the representation, without transcripts"; then
  pretrain_encoder "data/heard_$feats" ''
fi

if [ -n "$train_set" ] && begin_stage 4 "Train the recogniser"; then
  labelled=data/${train_set}_$feats
  if [ "$aligning_model" = aligner ]; then
    train_options=(--config data/sized_aligner.yaml)
    for assignment in $aligner_assignments; do train_options+=(--set "$assignment"); done
    unlabelled_set='' train_recogniser "$labelled" "data/dev_$feats" "$exp/aligner"
    train_options=()
    align_lines "$exp/aligner"
    run_step recrep recipe combine --held-out data/dev --held-out data/test "data/$train_set" "$exp/aligned" "$exp/train"
    compute_features "$exp/train" "$exp/train_$feats"
    labelled=$exp/train_$feats
  fi
  train_recogniser "$labelled" "data/dev_$feats" "$exp/asr"
fi

if [ -n "$train_set" ] && begin_stage 5 "Decode and score, draft the missing transcripts, and align the others"; then
  only_train_set=$train_set
  if [ "$aligning_model" = aligner ]; then only_train_set=''; fi
  for set in dev test; do decode_and_score "$only_train_set" "$set"; done
  if [ -n "$draft_set" ]; then decode_data --annotate "$exp/asr" "data/${draft_set}_$feats" "$exp/drafts"; fi
  if [ "$aligning_model" = asr ]; then align_lines "$exp/asr"; fi
  if [ -f data/all/wav.scp ]; then
    # Pretrained features are slow to compute again, but only data/all has the lines.
    transcribed=data/all
    if [ "$kind" = pretrained ] && [ ! -f data/all/lines ]; then transcribed=data/all_$feats; fi
    align_data "$exp/asr" "$transcribed" "$exp/alignments"
  fi
fi

# Unit discovery computes the plain MFCCs that suit it, unless a variant has it read other features.
unit_data=data/all
if [ "$kind" = pretrained ] || [ "$unit_source" = recrep ]; then unit_data=data/all_$feats; fi

if begin_stage 6 "Discover acoustic units, without transcripts"; then
  discover_units "$unit_data" "$exp/units"
fi

if begin_stage 7 "Label the audio with units"; then
  decode_data "$exp/units" "$unit_data" "$exp/units/decode_all"
  if [ -f data/alignments/all.ctm ]; then
    score_units data/alignments/all.ctm "$exp/units/decode_all"
  elif $active; then
    echo "scoring is skipped: there are no phone times in data/alignments/all.ctm" >&2
  fi
fi

if begin_stage 8 "Export learned features"; then
  for set in all ${sets[@]+"${sets[@]}"}; do extract_features "data/${set}_$feats" "$exp/export/$set"; done
fi

if begin_stage 9 "Report"; then
  if [ -f "$exp/units/decode_all/units.ctm" ] && [ -f "$exp/export/all/feats.scp" ]; then
    run_step recrep tsne "$exp/units/decode_all/units.ctm" "$exp/export/all" "$exp/tsne/learned"
  fi
  write_report
fi
