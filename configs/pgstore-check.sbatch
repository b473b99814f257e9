#!/bin/bash
# Checks a job's nodes, then runs its command. If the check names nodes to avoid, the job goes back
# into the queue without them, even if the check passed on the rest.
#
#   sbatch --nodes=8 --gpus-per-node=8 pgstore-check.sbatch srun python train.py
#
# Slurm reads no #SBATCH lines in that command. In a batch script of your own, put this instead:
#
#   pgctl gate || exit
#
# PGSTORE_CHECK     the plan and further flags for `pgctl gate` (default: check)
# PGSTORE_REQUEUES  how often the job may be requeued (default: 3)
#
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

out=pgstore-results/job-$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}
# Job ids come round again, and a check that cannot start would leave the earlier job's verdict.
if [[ -e $out ]]; then
    out=$(mktemp -d "$out.XXXXXX")
fi
flags=${PGSTORE_CHECK:-check}
read -ra check <<<"${flags//[$'\r\n']/ }"
exec pgctl gate "${check[@]}" --out "$out" -- "$@"
