#!/bin/bash
#SBATCH --job-name=hintmix-1-8
#SBATCH --array=0-4%4
#SBATCH --output="/runs/it's 100%%/submissions/1/shards-8-%a.log"
#SBATCH --signal=B:USR2@120
#SBATCH --partition=gpu
#SBATCH --account="my project #2"
#SBATCH --qos=normal
#SBATCH --time=1-12
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --gres=gpu:a100:2
#SBATCH --constraint=80gb
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --requeue
#SBATCH --open-mode=append

# Runs one shard of a hintmix submission. Started again, it carries on from the journal.
restarts=${SLURM_RESTART_COUNT:-0}
max_requeues=5
task=${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}
shard=$((8 + SLURM_ARRAY_TASK_ID))
echo "Shard $shard, job $task, on $SLURMD_NODENAME, restart $restarts"
if ((restarts > max_requeues)); then
  echo "Requeued more than $max_requeues times. Submit again to carry on."
  exit 1
fi

# USR2 warns of the time limit. TERM means that the job was cancelled or preempted.
signal= worker=
stop() {
  signal=${signal:-$1}
  [[ -z $worker ]] || kill -TERM "$worker" 2>/dev/null
}
trap 'stop USR2' USR2
trap 'stop TERM' TERM

export HINTMIX_CACHE='/scratch/my $cache'
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}
module load cuda
cd / || exit


status=143
if [[ -z $signal ]]; then
  apptainer exec 'my image.sif' python -m hintmix work '/runs/it'"'"'s 100%/submissions/1' "$shard" &
  worker=$!
  # A signal ends a wait early, while the worker is still putting its files in order.
  until wait "$worker"; status=$?; ! kill -0 "$worker" 2>/dev/null; do :; done
fi
((status == 0)) && exit 0

preempted() { SLURM_TIME_FORMAT=standard scontrol show job "$task" | grep -q 'PreemptTime=[0-9]'; }

# Slurm requeues neither at the time limit, nor where preemption means cancelling.
if [[ $signal == USR2 ]] || { [[ $signal ]] && preempted; }; then
  if ((restarts < max_requeues)); then
    echo "Requeueing."
    scontrol requeue "$task"
  else
    echo "Out of time, and requeued $max_requeues times already. Submit again to carry on."
  fi
elif ((status == 137)); then
  echo "The worker was killed (SIGKILL), perhaps for lack of memory."
fi
exit "$status"
