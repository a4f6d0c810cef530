-- One row per run, case, placement, series and metric: the mean over its ok trials, with a 95% interval.
with figures as (
    select
        run_id,
        case_key,
        series,
        metric,
        min(unit) as unit,
        min(better) as better,
        -- Equal values keep every digit, which summing and dividing would not promise.
        if(min(value) = max(value), min(value), favg(value)) as value,
        -- Squaring a value past 1e150 would overflow, and fail the query for every case.
        if(max(abs(value)) < 1e150, stddev_samp(if(abs(value) < 1e150, value, 0)), null) as deviation,
        count(*) as repeats,
        list_sort(list_distinct(flatten(list(flags)))) as flags,
    from _trial_values
    join trials using (trial_id)
    where isfinite(value)
    group by run_id, case_key, series, metric
),

margins as (
    select *, deviation / sqrt(repeats) * _student_t(nullif(repeats - 1, 0)) as margin from figures
)

select
    run_id,
    names.*,
    series,
    metric,
    unit,
    better,
    value,
    value - margin as ci_low,
    value + margin as ci_high,
    repeats,
    flags,
    deviation / sqrt(repeats) as standard_error,
    case_key,
from margins
join _cases using (run_id, case_key)
