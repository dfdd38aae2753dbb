# shellcheck shell=bash disable=SC2034
# Sourced by the launchers. Parses Kaldi's arguments, [options] [JOB=1:N] LOG command..., and writes a script
# that runs job number $1 and logs it. A launcher runs that script for first_job to last_job, and then calls `check_jobs`.
set -euo pipefail

exit_with_error() {
  echo "${0##*/}: $*" >&2
  exit 1
}

job_variable='' first_job=1 last_job=1 gpu=0 threads=1 mem='' time='' max_jobs='' other_options=()
while [ $# -gt 0 ]; do
  case $1 in
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --*) [ $# -gt 1 ] || exit_with_error "$1 needs a value." ;;
    *)
      [[ $1 =~ ^([A-Za-z_][A-Za-z0-9_]*)=([0-9]+)(:([0-9]+))?$ ]] || break
      job_variable=${BASH_REMATCH[1]} first_job=$((10#${BASH_REMATCH[2]})) last_job=$((10#${BASH_REMATCH[4]:-$first_job}))
      shift && continue
      ;;
  esac
  case ${1//_/-} in
    --gpu) gpu=$2 ;;
    --num-threads) threads=$2 ;;
    --mem) mem=$2 ;;
    --time) time=$2 ;;
    --max-jobs-run) max_jobs=$2 ;;
    *) other_options+=("$1=$2") ;;
  esac
  shift 2
done
[ $# -ge 2 ] || exit_with_error "usage: ${0##*/} [--gpu N] [--num-threads N] [--mem M] [--time T] [--max-jobs-run N] [JOB=1:N] LOG command..."
[[ $gpu$threads$max_jobs =~ ^[0-9]+$ && $threads -gt 0 ]] || exit_with_error "--gpu, --num-threads and --max-jobs-run take whole numbers."
[[ $first_job -ge 1 && $first_job -le $last_job ]] || exit_with_error "jobs count upwards from 1, not from $first_job to $last_job."
[[ $first_job == "$last_job" || $1 == *"$job_variable"* ]] || exit_with_error "with several jobs, the log's name must contain $job_variable."

log=$1 command_line=''
for word in "${@:2}"; do
  case $word in
    *[[:space:]]*\"* | *\"*[[:space:]]*) command_line+="'$word' " ;;
    '' | *[[:space:]]*) command_line+="\"$word\" " ;;
    *) command_line+="$word " ;;
  esac
done

get_log_path() { if [ -n "$job_variable" ]; then echo "${log//$job_variable/$1}"; else echo "$log"; fi; }

for ((job = first_job; job <= last_job; job++)); do
  mkdir -p "$(dirname "$(get_log_path $job)")"
  rm -f "$(get_log_path $job)"
done
script=$(mktemp "$(dirname "$(get_log_path "$first_job")")/.job.XXXXXX")
trap 'rm -f "$script"' EXIT
{
  printf '#!/usr/bin/env bash\ncd %q || exit\njob_variable=%q log=%q command_line=%q\n' "$PWD" "$job_variable" "$log" "$command_line"
  declare -f get_log_path
  cat <<'EOF'
job=${1:-$SLURM_ARRAY_TASK_ID}
if [ -n "$job_variable" ]; then command_line=${command_line//$job_variable/$job}; fi
exec >"$(get_log_path "$job")" 2>&1 </dev/null
printf '# %s\n# Started at %s on %s\n' "$command_line" "$(date)" "$HOSTNAME"
bash -c "$command_line"
status=$?
printf '\n# Ended (code %s) at %s, elapsed time %s seconds\n' "$status" "$(date)" "$SECONDS"
exit $((status > 0))
EOF
} >"$script"

# The log of a job that was cancelled, or never started, lacks the "# Ended" line.
check_jobs() {
  local failed_count=0
  for ((job = first_job; job <= last_job; job++)); do
    case $(tail -n 1 "$(get_log_path $job)" 2>/dev/null) in '# Ended (code 0)'*) ;; *) failed_count=$((failed_count + 1)) ;; esac
  done
  [ $failed_count = 0 ] || exit_with_error "$failed_count / $((last_job - first_job + 1)) failed, log is in $(get_log_path '*')"
}
