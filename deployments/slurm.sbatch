#!/usr/bin/env bash
# Runs a campaign on a Ray cluster that lasts as long as the job. A requeued job resumes its run.
# Submit it from Benchloom's activated environment, which every node must see. See docs/launching.md.
#   sbatch --nodes=4 deployments/slurm.sbatch CAMPAIGN [OPTIONS OF benchloom run]
#SBATCH --job-name=benchloom
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail

readonly MAX_RESTARTS=10  # A trial that is longer than the time limit would requeue the job for ever.
readonly JOIN_SECONDS=300
readonly restarts=${SLURM_RESTART_COUNT:-0} others=$((SLURM_JOB_NUM_NODES - 1)) job=$SLURM_CLUSTER_NAME-$SLURM_JOB_ID

main() {
  check_arguments "$@"
  start_head
  ((others == 0)) || start_workers
  run_campaign "$@"
  ((others == 0)) || stop_workers
  stop_node
  if [[ $out_of_time ]] && ((status == 130 && restarts < MAX_RESTARTS)); then
    scontrol requeue "$SLURM_JOB_ID"
  fi
  exit "$status"
}

check_arguments() {
  (($# > 0)) || fail "Name a campaign: sbatch deployments/slurm.sbatch CAMPAIGN"
  for option; do
    [[ $option != --results* ]] || fail "Set BENCHLOOM_RESULTS in place of --results, so that a restart finds the run."
  done
  benchloom run "$@" --dry-run >/dev/null
}

start_head() {
  RAY_AUTH_TOKEN=$(ray get-auth-token --generate)
  export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_worker_niceness=0 RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
  export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none DO_NOT_TRACK=1
  unset RAY_ADDRESS
  start_node --head --port=0 --dashboard-host=127.0.0.1
  until [[ -s $RAY_TMPDIR/ray/ray_current_cluster ]]; do
    kill -0 "$ray_pid" 2>/dev/null || fail "Ray's head did not start on $SLURMD_NODENAME."
    sleep 0.5
  done
  RAY_ADDRESS=$(<"$RAY_TMPDIR/ray/ray_current_cluster")
  export RAY_ADDRESS
  echo "Ray's head is up. For the dashboards: ssh -L 4200:127.0.0.1:4200 -L 8265:127.0.0.1:8265 $SLURMD_NODENAME"
}

# Returns when all have joined, because a run takes the nodes that it finds at its start.
start_workers() {
  srun --nodes="$others" --ntasks="$others" --ntasks-per-node=1 --exclude="$SLURMD_NODENAME" \
    --export=ALL --cpu-bind=none --mpi=none bash -c "$(declare -f worker start_node stop_node); worker" &
  srun_pid=$!
  timeout "$JOIN_SECONDS" python - "$SLURM_JOB_NUM_NODES" <<'END' || fail "Not all of $SLURM_JOB_NODELIST joined Ray."
import sys, time, ray
ray.init(logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
END
}

# shellcheck disable=SC2317  # srun calls it.
worker() {
  trap 'exit 0' TERM
  start_node --address="$RAY_ADDRESS"
  wait "$ray_pid"
}

# The end of the job would kill them before they have removed their files.
stop_workers() {
  if scancel --signal=TERM "$SLURM_JOB_ID"; then wait "$srun_pid" || true; fi
}

# Starts a Ray node that ends with this shell. Its files are on the node's own disk, and go with it.
start_node() {
  RAY_TMPDIR=$(mktemp -d /tmp/benchloom-XXXXXX)  # A longer path would not fit the names of Ray's sockets.
  export RAY_TMPDIR BENCHLOOM_USER_HOME=$HOME
  # Without this file in its home, Ray asks the cloud metadata addresses. Trials take the user's home back.
  echo '{}' >"$RAY_TMPDIR/ray_bootstrap_config.yaml"
  ulimit -n hard
  ulimit -l hard  # RDMA pins memory, and Slurm has given the job the submitter's limit.
  if [[ $(ulimit -l) != unlimited ]]; then
    echo "$SLURMD_NODENAME may lock only $(ulimit -l) KiB. For InfiniBand or RoCE, give slurmd an unlimited memlock." >&2
  fi
  # This is `ray start`, except that it keeps a node whose agents take over 15 s to import from a shared disk.
  HOME=$RAY_TMPDIR BENCHLOOM_CACHE=${BENCHLOOM_CACHE:-$RAY_TMPDIR/cache} \
    python -P -m benchloom._services.ray_node --block "$@" \
    --temp-dir="$RAY_TMPDIR/ray" --num-cpus="$SLURM_CPUS_ON_NODE" --labels="host=$SLURMD_NODENAME" \
    > >(grep --line-buffered -vE '\s(INFO|SUCC) ') &  # Its warnings and errors are enough for the job's log.
  ray_pid=$!
  trap stop_node EXIT
}

stop_node() {
  trap - EXIT
  if kill "$ray_pid" 2>/dev/null; then wait "$ray_pid" || true; fi
  rm -rf "$RAY_TMPDIR"
}

# Sets `status`, and `out_of_time` if Slurm warned of the job's end.
run_campaign() {
  local run='' flow
  if ((restarts > 0)); then
    # A process that died on another node counts as running until its heartbeat is two minutes old.
    for _ in {1..12}; do
      [[ $(earlier_run status) == running ]] || break
      sleep 10
    done
    run=$(earlier_run run_id)
  fi
  benchloom run "$@" --tag="slurm_job=$job" ${run:+"--resume=$run"} &
  flow=$! out_of_time=''
  trap 'out_of_time=yes; kill "$flow" 2>/dev/null || true' USR1
  # Slurm sends this to the flow and to Ray too. The flow may then hang, and we must clean up before Slurm kills us.
  trap 'sleep 10; kill -KILL "$flow" "$ray_pid" 2>/dev/null || true; exit 143' TERM
  while kill -0 "$flow" 2>/dev/null; do
    wait "$flow" || true  # A signal ends this early.
  done
  wait "$flow" && status=0 || status=$?
}

# Prints a column of this job's newest run, if it has one.
earlier_run() {
  local query="select $1 from runs where (tags ->> 'slurm_job') = '$job' order by started_at desc limit 1"
  [[ ! -d ${BENCHLOOM_RESULTS:-results} ]] || benchloom sql --format=csv "$query" | tail -n +2 | tr -d '\r'
}

fail() {
  echo "$1" >&2
  exit 2
}

main "$@"
