#!/bin/bash
{% for directive in directives %}
#SBATCH {{ directive }}
{% endfor %}
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --requeue
#SBATCH --open-mode=append

# Runs one shard of a hintmix submission. After a restart, it resumes from the journal.
restart_count=${SLURM_RESTART_COUNT:-0}
max_requeues={{ max_requeues }}
job_id=${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}
shard_index=$(({{ first_shard_index }} + SLURM_ARRAY_TASK_ID))
echo "Shard $shard_index, job $job_id, on $SLURMD_NODENAME, restart $restart_count"
if ((restart_count > max_requeues)); then
  echo "The restart count exceeds max_requeues=$max_requeues. Submit again to resume."
  exit 1
fi

# USR2 warns of the time limit. TERM means that the job was canceled or preempted.
signal= worker_pid=
stop_worker() {
  signal=${signal:-$1}
  [[ -z $worker_pid ]] || kill -TERM "$worker_pid" 2>/dev/null
}
trap 'stop_worker USR2' USR2
trap 'stop_worker TERM' TERM

{% include "environment.sh" %}

status=143
if [[ -z $signal ]]; then
  {{ python_command }} -m hintmix work {{ submission_directory | quote }} "$shard_index" &
  worker_pid=$!
  # A trapped signal interrupts wait while the worker is still flushing its files, so wait again.
  until wait "$worker_pid"; status=$?; ! kill -0 "$worker_pid" 2>/dev/null; do :; done
fi
((status == 0)) && exit 0

is_preempted() {
  SLURM_TIME_FORMAT=standard scontrol show job "$job_id" | grep -q 'PreemptTime=[0-9]'
}

# Slurm does not requeue at the time limit, or on preemption with PreemptMode=CANCEL.
if [[ $signal == USR2 ]] || { [[ $signal ]] && is_preempted; }; then
  if ((restart_count < max_requeues)); then
    echo "Requeueing."
    scontrol requeue "$job_id"
  else
    echo "Interrupted after reaching max_requeues=$max_requeues. Submit again to resume."
  fi
elif ((status == 137)); then
  echo "The worker was killed (SIGKILL), possibly because it ran out of memory."
fi
exit "$status"
