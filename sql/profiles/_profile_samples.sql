-- One row per pair, trial, clock and call path: its own time in one iteration of a mean rank.
-- A frame is a name and a file. It has no line, because lines move from one revision to the next.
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
    coalesce(if(clock = 'host', host_seconds, device_seconds), 0) / ranks as seconds,
from call_paths
join _profiled_trials using (trial_id, series)
cross join unnest(clocks) as each_clock(clock)
