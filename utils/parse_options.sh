# shellcheck shell=bash disable=SC2034
# Sourced by recipe.sh: reads a recipe's options into variables, and checks them before Python starts.

print_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
  cat <<'EOF'

Options ("-" and "_" are alike):
  --stage N, --stop-stage N   the first and the last stage to run
  --skip-stages "4 5"         stages to leave out
  --force                     redo those stages even if they are up to date
  --corpus X                  a directory, an archive or a URL
  --work DIR                  where everything is written (default: the recipe's directory)
  --init MODEL                continue or adapt this model, whose settings become the defaults
  --lexicon FILE              pronunciations (default: the corpus's own)
  --graphemes FILE            letters of several code points, one on each line
  --lm FILE                   an ARPA language model (default: estimated from the training text)
  --lm-text FILE              more text to estimate the language model from
  --alignments FILE           frame labels for the training set, from ali-to-phones --per-frame=true
  --embeddings FILE           for text: word vectors, as GloVe or word2vec text
  --variant NAME              a config from egs/conf or the recipe's conf/; repeatable
  --config FILE               your own YAML settings, which override the variants; repeatable
  --set NAME=VALUE            one setting, such as asr.epochs=10, which overrides all files; repeatable
  --tag NAME                  the run's name (default: its variants, seed and round, or "default")
  --nj N                      cores to use (default: all); with --cmd, jobs
  --cmd CMD                   a Kaldi-style launcher, such as run.pl, run_local.sh or run_slurm.sh
  --ngpu N                    GPUs; 0 for the CPU (default: one if there is one)
  --seed N                    the random seed
EOF
}

exit_with_error() {
  echo "error: $*" >&2
  exit 2
}

# check_integer OPTION VALUE
check_integer() {
  case $2 in '' | *[!0-9]* | 0?*) exit_with_error "$1 takes a whole number, got '$2'." ;; esac
}

# check_file OPTION PATH EXPECTED: an empty PATH means that the option was not given.
check_file() {
  [ -z "$2" ] || [ -f "$2" ] || exit_with_error "$2: no such file; $1 takes $3."
}

check_import_option() {
  [ -n "${imports-}" ] || exit_with_error "$1 is an option of egs/own."
}

# The recipe runs in the work directory, so the user's relative paths are resolved first.
get_absolute_path() {
  case $1 in '' | /* | http://* | https://*) printf '%s\n' "$1" ;; *) printf '%s\n' "$PWD/$1" ;; esac
}

stage=0 stop_stage=9 skip_stages='' force='' work='' nj='' cmd='' ngpu=''
corpus='' init='' lexicon='' graphemes='' lm='' lm_text='' alignments='' embeddings=''
settings=() import_options=()

while [ $# -gt 0 ]; do
  case $1 in
    -h | --help) print_usage && exit 0 ;;
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
  esac
  option=${1//_/-}
  shift
  case $option in
    --force)
      force=true
      case ${1-} in true) shift ;; false) force='' && shift ;; esac
      continue
      ;;
    --keep-text)
      check_import_option "$option"
      import_options+=("$option")
      continue
      ;;
    --stage | --stop-stage | --skip-stages | --work | --nj | --cmd | --ngpu) ;;
    --corpus | --init | --lexicon | --graphemes | --lm | --lm-text | --alignments | --embeddings) ;;
    --variant | --config | --set | --tag | --seed) ;;
    --tier | --channel | --encoding) check_import_option "$option" ;;
    *) exit_with_error "unknown option '$option'. See $0 --help." ;;
  esac
  case ${1---} in --*) exit_with_error "$option needs a value." ;; esac
  case $option in --stage | --stop-stage | --nj | --ngpu | --seed | --channel) check_integer "$option" "$1" ;; esac
  case $option in
    --stage) stage=$1 ;;
    --stop-stage) stop_stage=$1 ;;
    --skip-stages)
      skip_stages=${1//,/ }
      for skipped_stage in $skip_stages; do check_integer "$option" "$skipped_stage"; done
      ;;
    --work) work=$(get_absolute_path "$1") ;;
    --corpus) corpus=$(get_absolute_path "$1") ;;
    --init) init=$(get_absolute_path "$1") ;;
    --lexicon) lexicon=$(get_absolute_path "$1") ;;
    --graphemes) graphemes=$(get_absolute_path "$1") ;;
    --lm) lm=$(get_absolute_path "$1") ;;
    --lm-text) lm_text=$(get_absolute_path "$1") ;;
    --alignments)
      alignments=$(get_absolute_path "$1")
      settings+=(--set hybrid.enabled=false) # The hybrid recogniser makes its own.
      ;;
    --embeddings) embeddings=$(get_absolute_path "$1") ;;
    --nj) nj=$1 ;;
    --ngpu) ngpu=$1 ;;
    --cmd)
      cmd=$1
      case ${1%% *} in [!/]*/*) [ ! -f "${1%% *}" ] || cmd="'${PWD//\'/\'\\\'\'}'/$1" ;; esac
      ;;
    --tier | --channel | --encoding) import_options+=("$option=$1") ;;
    --config)
      [ -e "$1" ] || check_file "$option" "$1" "a YAML file of settings"
      settings+=("$option" "$(get_absolute_path "$1")")
      ;;
    *) settings+=("$option=$1") ;;
  esac
  shift
done

[ "$stage" -le "$stop_stage" ] || exit_with_error "--stage $stage comes after --stop-stage $stop_stage."
[ "$nj" != 0 ] || exit_with_error "--nj counts from 1."
case $corpus in /*) [ -e "$corpus" ] || exit_with_error "$corpus: no such directory or archive." ;; esac
[ ! -e "$work" ] || [ -d "$work" ] || exit_with_error "$work: is a file; --work takes a directory."
check_file --init "${init:+$init/model.json}" "a model directory, such as exp/default/asr"
check_file --lexicon "$lexicon" "a file with a word and its phones on each line"
check_file --graphemes "$graphemes" "a file with a grapheme on each line"
check_file --lm "$lm" "an ARPA file"
check_file --lm-text "$lm_text" "a file with a sentence on each line"
check_file --alignments "$alignments" "a file of frame labels from ali-to-phones"
check_file --embeddings "$embeddings" "word vectors as GloVe or word2vec text"
[ -z "$lm" ] || [ -z "$lm_text" ] || exit_with_error "--lm replaces the estimated n-gram, so --lm-text would go unused."
settings+=(${init:+"--init=$init"})
