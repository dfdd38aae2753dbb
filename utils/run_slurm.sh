#!/usr/bin/env bash
# Runs jobs as one Slurm array, and waits for them. Other options, such as --partition gpu, go to sbatch.
# See docs/clusters.md.
# shellcheck source=utils/launcher.sh
. "$(dirname "$0")/launcher.sh"

options=(--wait --parsable --export=ALL --ntasks=1 "--array=$first_job-$last_job${max_jobs:+%$max_jobs}" "--cpus-per-task=$threads")
options+=(--open-mode=append "--output=$(dirname "$script")/slurm.log" ${mem:+"--mem=$mem"} ${time:+"--time=$time"})
if [ "$gpu" -gt 0 ]; then options+=("--gres=gpu:$gpu"); fi

# sbatch prints the job id immediately, so that Ctrl-C can cancel the job.
trap 'rm -f "$script" "$script.id"' EXIT
trap 'scancel "$(cut -d ";" -f 1 "$script.id")"; exit 2' INT TERM
sbatch "${options[@]}" ${other_options[@]+"${other_options[@]}"} "$script" >"$script.id" &
# sbatch exits with the highest status of its jobs. The logs may appear late, so they serve only to count failures.
wait $! || { check_jobs && exit_with_error "sbatch failed."; }
