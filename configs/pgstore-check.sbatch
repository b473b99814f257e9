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

pgctl=pgctl
if ! command -v pgctl >/dev/null; then
    # Slurm runs a copy of this script, but knows that the original is in PREFIX/share/pgstore.
    submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
    script=$(readlink -f "${submitted%%/pgstore-check.sbatch*}/pgstore-check.sbatch") || true
    beside=${script%/share/pgstore/*}/bin/pgctl
    [[ -z $script || ! -x $beside ]] || pgctl=$beside
fi
exec "$pgctl" gate "${check[@]}" --out "$out" -- "$@"
