-- One row per row of `history` that the page of all runs follows: each series' primary speed, and its scores.
with judged as (
    select run_id, case_key, series, metric, speed_rank
    from _evidence
    join _tracks using (run_id)
    where not is_by_product and not compares_revisions
    qualify (not is_own and speed_rank > min(speed_rank) over (partition by run_id, case_key, series)) is not true
),

figures as (from summary join judged using (run_id, case_key, series, metric))

select
    run_id,
    campaign,
    started_at,
    line,
    track,
    is_imported,
    hardware,
    benchmark_version,
    step,
    params,
    case_key,
    node,
    device,
    series,
    metric,
    speed_rank,
    unit,
    better,
    value,
    ci_low,
    ci_high,
    is_judged,
    stepped,
    previous_run_id,
    old_level,
    new_level,
    step_ratio,
    runs_after,
from _levels('figures')
