#!/bin/bash
# Checks a job's nodes, then runs its command. If the check names nodes to avoid, the job goes back
# into the queue without them, even if the check passed on the rest.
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
# Job ids come round again, and a check that cannot start would leave the earlier job's verdict.
if [[ -e $out ]]; then
    out=$(mktemp -d "$out.XXXXXX")
fi
flags=${PGSTORE_CHECK:-check}
read -ra check <<<"${flags//[$'\r\n']/ }"

# One worker on each node takes all of the job's GPUs there, and outlives its failing peers.
launcher="srun --ntasks=$SLURM_JOB_NUM_NODES --ntasks-per-node=1 --kill-on-bad-exit=0"
status=0
pgctl run "${check[@]}" --launcher "$launcher" --expect "$SLURM_JOB_NODELIST" --out "$out" ||
    status=$?

# It is empty where other nodes would not help, as with the job's own settings.
avoid=
if [[ -e $out/manifest.txt ]]; then
    avoid=$(sed -n 's/^avoid=//p' "$out/manifest.txt")
fi
if [[ -z $avoid ]] || ((restarts >= ${PGSTORE_REQUEUES:-3})); then
    if ((status == 0)); then
        if [[ -n $avoid ]]; then
            echo "pgstore-check: no requeue is left, so the job starts despite $avoid; see $out" >&2
        fi
        exec "${@:-true}"
    fi
    echo "pgstore-check: the job is not started; see $out" >&2
    exit "$status"
fi

earlier=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%x)
echo "pgstore-check: requeueing without $avoid; see $out" >&2

# Only a pending job's nodes can be changed, and making it pending signals this script.
trap '' TERM
scontrol requeuehold "$SLURM_JOB_ID"
scontrol update JobId="$SLURM_JOB_ID" ExcNodeList="${earlier:+$earlier,}$avoid"
scontrol release "$SLURM_JOB_ID"
