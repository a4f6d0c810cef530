-- One row per run and placed case of these kinds, or per series of it. `value`, `low` and `high` map each metric of
-- `summary` to its mean and its interval. `config` and `details` are those of its latest ok trial.
create macro _pivot(kinds, by_series := false) as table
with figures as (
    select
        run_id,
        case_key,
        if(by_series, series, null) as series,
        metric,
        max(value) as value,
        max(ci_low) as low,
        max(ci_high) as high,
        max(repeats) as repeats,
        flatten(list(flags)) as flags,
    from summary
    where kind in kinds
    group by all
),

maps as (
    select
        run_id,
        case_key,
        series,
        map(list(metric), list(value)) as value,
        map(list(metric), list(low)) as low,
        map(list(metric), list(high)) as high,
        max(repeats) as repeats,
        list_sort(list_distinct(flatten(list(flags)))) as flags,
    from figures
    group by all
),

setups as (
    select distinct on (run_id, case_key) run_id, case_key, config, details
    from trials
    where kind in kinds and status = 'ok'
    order by started_at desc, repeat desc
)

from maps join _cases using (run_id, case_key) join setups using (run_id, case_key)
