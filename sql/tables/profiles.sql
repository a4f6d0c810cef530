-- One row per `ok` trial, series and operator or function: its calls and its own time in one iteration of a mean rank.
with ranks_passes as (
    select trial_id, series, rank, iterations, iteration_seconds, coalesce(sum(slowed_seconds), 0) as slowed_seconds
    from call_paths
    group by trial_id, series, rank, iterations, iteration_seconds
),

timed as (select trial_id, series, avg(seconds) as seconds from job_iterations where not warmup group by trial_id, series),

passes as (
    select
        trial_id,
        series,
        count(*) as ranks,
        max(iterations) as iterations,
        avg(iteration_seconds) as watched_seconds,
        1 - _unslowed(watched_seconds, avg(slowed_seconds), avg(timed.seconds)) as excess,
        watched_seconds - excess * avg(slowed_seconds) as true_seconds,
    from ranks_passes
    left join timed using (trial_id, series)
    group by trial_id, series
),

totals as (
    select
        trial_id,
        series,
        category,
        name,
        file,
        arg_max(line, host_seconds) as line,
        bool_or(in_project) as in_project,
        sum(calls) as calls,
        sum(host_seconds) as host_seconds,
        coalesce(sum(slowed_seconds), 0) as slowed_seconds,
        sum(device_seconds) as device_seconds,
    from call_paths
    group by trial_id, series, category, name, file
)

select
    run_id,
    trial_id,
    case_id,
    baseline_case_id,
    step,
    kind,
    params,
    repeat,
    placed_node,
    placed_device,
    series,
    category,
    name,
    file,
    line,
    in_project,
    calls / ranks as calls,
    (host_seconds - excess * slowed_seconds) / ranks as host_seconds,
    device_seconds / ranks as device_seconds,
    iterations,
    true_seconds as iteration_seconds,
from totals
inner join passes using (trial_id, series)
inner join trials using (trial_id)
where status = 'ok' and (details ->> 'no_profile') is null
