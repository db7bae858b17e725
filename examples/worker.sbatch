#!/bin/bash
# An array of shiftproof workers with one GPU each. See docs/how-to/cluster.md.
#
#   sbatch --partition=gpu --array=1-8 examples/worker.sbatch
#
#SBATCH --job-name=shiftproof
#SBATCH --array=1-4
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
# Warn this shell two minutes before the limit. A run needs up to 45 s to write its checkpoint.
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

: "${SHIFTPROOF_DATABASE_URL:?must name Postgres, since SQLite is not safe on a network disk}"
# A task whose GPU does not work ends, rather than go on slowly on the CPU.
export SHIFTPROOF_DEVICE=${SHIFTPROOF_DEVICE:-cuda}

warned='' worker=''
pass_on() {
    warned=yes
    [[ -z $worker ]] || kill -TERM "$worker" 2>/dev/null
}
trap pass_on USR1 TERM

# In the background, since bash runs no trap until a foreground command has ended.
shiftproof worker --until-idle &
worker=$!
[[ -z $warned ]] || pass_on
while true; do
    wait "$worker"
    status=$?
    kill -0 "$worker" 2>/dev/null || break # a signal also ends the wait
done

# With 75, or after a kill, work may be left. A fault that lasts must not come back for ever.
if ((status == 75 || status > 128)) && [[ $warned || ${SLURM_RESTART_COUNT:-0} -lt 20 ]]; then
    # One task's SLURM_JOB_ID is also the whole array's. `Incomplete` leaves a cancelled job be.
    scontrol requeue Incomplete "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
