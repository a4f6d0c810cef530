-- One row per run, case, placement, series and metric: the mean over its ok trials, with a 95% interval.
with cases as (
    select
        run_id,
        case_id,
        step,
        kind,
        params,
        placed_node as node,
        placed_device as device,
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
    group by run_id, case_id, step, kind, params, node, device, series, metric
),

-- Student's t at 97.5%: a table up to 10 degrees of freedom, then its expansion in 1/df, good to six digits.
margins as (
    select
        *,
        nullif(repeats - 1, 0) as df,
        deviation / sqrt(repeats) * coalesce(
            [12.7062047, 4.3026527, 3.1824463, 2.7764451, 2.5705818,
             2.4469119, 2.3646243, 2.3060041, 2.2621572, 2.2281389][df]::double,
            1.959964 + 2.3722712 / df + 2.8224986 / df ^ 2 + 2.5558497 / df ^ 3 + 1.5895341 / df ^ 4 + 0.73 / df ^ 5
        ) as margin,
    from cases
)

select
    run_id,
    case_id,
    step,
    kind,
    params,
    node,
    device,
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
from margins
