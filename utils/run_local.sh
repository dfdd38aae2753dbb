#!/usr/bin/env bash
# Runs jobs on this machine, as many at a time as it has cores or GPUs for. See docs/clusters.md.
# shellcheck source=utils/launcher.sh
. "$(dirname "$0")/launcher.sh"

# nproc respects the CPU affinity mask. It also respects OMP_NUM_THREADS, which is therefore cleared.
capacity=$(($(OMP_NUM_THREADS='' nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) / threads))
if [ "$gpu" -gt 0 ]; then capacity=$(($(nvidia-smi -L | grep -c '^GPU') / gpu)); fi
if [ -n "$max_jobs" ] && [ "$max_jobs" -lt "$capacity" ]; then capacity=$max_jobs; fi

seq "$first_job" "$last_job" | xargs -n 1 -P $((capacity > 1 ? capacity : 1)) bash "$script" || true
check_jobs
