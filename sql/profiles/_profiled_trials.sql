-- One row per pair and profiled trial. Paired sides keep only the repeats that both have.
with passes as (
    select trial_id, series, count(distinct rank) as ranks, bool_or(device_seconds > 0) as has_device
    from call_paths
    group by trial_id, series
),

found as (
    select pair, is_baseline, is_paired, trial_id, series, repeat, ranks, has_device
    from trials
    join passes using (trial_id)
    join _profile_sides using (run_id, case_key, series)
    where status = 'ok'
    qualify not is_paired or count(*) over (partition by pair, repeat) = 2
)

select
    * exclude (has_device),
    count(*) over (partition by pair, is_baseline) as repeats,
    if(bool_or(has_device) over (partition by pair), ['host', 'device'], ['host']) as clocks,
from found
