#!/bin/bash
# Checks a job's nodes, then runs its command. If a node is at fault, the job goes back into the
# queue without it.
#
#   sbatch --nodes=8 --gpus-per-node=8 pgstore-check.sbatch srun python train.py
#
# PGSTORE_CHECK     the plan and further flags for `pgctl run` (default: check)
# PGSTORE_REQUEUES  how often the job may be requeued (default: 3)
#
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

restarts=${SLURM_RESTART_COUNT:-0}
out=pgstore-results/job-$SLURM_JOB_ID.$restarts
read -ra check <<<"${PGSTORE_CHECK:-check}"

# One worker on each node takes all of the job's GPUs there, and outlives its failing peers.
launcher="srun --ntasks=$SLURM_JOB_NUM_NODES --ntasks-per-node=1 --kill-on-bad-exit=0"
status=0
pgctl run "${check[@]}" --launcher "$launcher" --expect "$SLURM_JOB_NODELIST" --out "$out" ||
    status=$?
if ((status == 0)); then
    exec "${@:-true}"
fi

# Other nodes will not cure the job's own settings, or a check that could not run.
exclude=
if ((status == 1)); then
    exclude=$(sed -n 's/^exclude=//p' "$out/manifest.txt")
fi
if [[ -z $exclude ]] || ((restarts >= ${PGSTORE_REQUEUES:-3})); then
    echo "pgstore-check: the job is not started; see $out" >&2
    exit "$status"
fi

earlier=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%x)
echo "pgstore-check: requeueing without $exclude; see $out" >&2

# Only a pending job's nodes can be changed, and making it pending signals this script.
trap '' TERM
scontrol requeuehold "$SLURM_JOB_ID"
scontrol update JobId="$SLURM_JOB_ID" ExcNodeList="${earlier:+$earlier,}$exclude"
scontrol release "$SLURM_JOB_ID"
