-- One row per run and placed case whose trials noted their machine's speed. `machine` is what `_machine_shift` takes.
with of_ranks as (
    select
        run_id,
        case_key,
        trial_id,
        python,
        probe_seconds,
        running_share + waiting_share as wanted,
        stolen_share,
        starts_with(device, 'cuda') as has_gpu,
        -- The machine answers only for the wait that other processes can have caused. The rest is the trial's own doing.
        node_cores - sum(process_cores) over (partition by trial_id, node) as other_cores,
        if(other_cores < waiting_share, greatest(other_cores, 0), waiting_share) as waited,
        -- Threads that spin while they wait for each other can lose any amount of time once one is kept from its core.
        process_cores + waiting_share > 1.2 and waited > 0.3 and has_gpu is not true as is_held_up,
    from machine_speed
    join trials using (run_id, trial_id)
    left join ranks using (run_id, trial_id, rank)
    where status = 'ok' and probe_seconds > 0 and running_share > 1e-9 and stolen_share < 1
),

-- The slowest rank gives a trial its time.
of_trials as (
    select
        run_id,
        case_key,
        min(python) as python,
        max(probe_seconds) as probe_seconds,
        max(wanted / (wanted - waited) / (1 - stolen_share)) as delay,
        least(1, max(wanted / (1 - stolen_share))) as host_share,
        bool_or(is_held_up) as is_held_up,
        -- The busiest sample is one of the measured iterations. A GPU that gave none counts as never idle.
        if(bool_or(has_gpu), greatest(coalesce(max(gpu_utilization), 1), 0.01), null) as gpu_share,
    from of_ranks
    left join (select trial_id, max(gpu_utilization) as gpu_utilization from telemetry group by trial_id) using (trial_id)
    group by run_id, case_key, trial_id
)

select
    run_id,
    case_key,
    {
        python: min(python),
        probe_seconds: geomean(probe_seconds),
        delay: geomean(delay),  -- The seconds that it took to get a core for one second.
        host_share: avg(host_share),  -- Of the measured time, the share that ran on a core or waited for one.
        is_held_up: bool_or(is_held_up),
        gpu_share: geomean(gpu_share)
    } as machine,
from of_trials
group by run_id, case_key
