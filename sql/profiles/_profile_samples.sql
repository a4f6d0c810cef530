-- One row per pair, trial, clock and call path: its own time in one iteration of a mean rank.
-- A frame is a name and a file. It has no line, because lines move from one revision to the next.
with timed as (
    select pair, is_baseline, avg(seconds) as seconds
    from job_iterations
    join trials using (run_id, trial_id)
    join (select * replace (timed_run_id as run_id) from _profile_sides) using (run_id, case_key, series)
    where not warmup
    group by pair, is_baseline
),

profiled as (
    select
        pair,
        is_baseline,
        sum(host_seconds / ranks / repeats) as seconds,
        sum(slowed_seconds / ranks / repeats) as slowed,
    from call_paths
    join _profiled_trials using (trial_id, series)
    group by pair, is_baseline
),

-- Both sides get one factor. With one each, a function that is the same on both would seem to have changed.
factors as (
    select pair, _unslowed(sum(profiled.seconds), sum(slowed), sum(timed.seconds)) as factor
    from profiled
    left join timed using (pair, is_baseline)
    group by pair
)

select
    pair,
    is_baseline,
    trial_id,
    repeats,
    clock,
    [{'name': caller, 'file': stack_files[depth]} for caller, depth in coalesce(stack, [])]
        || [{'name': name, 'file': file}] as path,
    category,
    in_project,
    line,
    calls / ranks as calls,
    coalesce(if(clock = 'host', host_seconds - (1 - factor) * coalesce(slowed_seconds, 0), device_seconds), 0)
        / ranks as seconds,
from call_paths
join _profiled_trials using (trial_id, series)
join factors using (pair)
cross join unnest(clocks) as each_clock(clock)
