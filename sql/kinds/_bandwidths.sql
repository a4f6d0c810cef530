-- One row per run, case, operation and size of a message: its bandwidth, as the median over the places that measured it.
-- `low` and `high` are the slowest and the fastest of those, or the interval where there is only one.
-- A collective has its size in its series, a copy in its settings, and SuperBench's in the metric's name.
with sizes as (select run_id, case_id, min(config ->> 'size_bytes') as size from trials group by run_id, case_id),

sized as (
    select
        run_id, step, params, regexp_replace(series, '(^|/)\d+$', '') as operation,
        try_cast(regexp_extract(series, '\d+$') as bigint) as size,
        metric, value, ci_low, ci_high,
    from summary
    where metric = 'bus_bytes_per_second' and regexp_matches(series, '(^|/)\d+$')
    union all
    select
        run_id, step, json_merge_patch(params, '{"size_bytes": null}'), series, try_cast(size as bigint),
        metric, value, ci_low, ci_high,
    from summary join sizes using (run_id, case_id)
    where metric = 'bytes_per_second' and kind = 'memory-bandwidth'
    union all
    select
        run_id, step, params, regexp_replace(metric, '_\d+_busbw$', ''),
        try_cast(regexp_extract(metric, '_(\d+)_busbw$', 1) as bigint),
        'bus_bytes_per_second', 1e9 * value, 1e9 * ci_low, 1e9 * ci_high,
    from summary
    where kind = 'superbench' and unit = 'GB/s' and metric like '%busbw'
)

select
    run_id, step, params, operation, size, metric,
    count(*) as places,
    median(value) as value,
    if(places > 1, min(value), min(ci_low)) as low,
    if(places > 1, max(value), max(ci_high)) as high,
from sized
where size > 0 and isfinite(value)
group by run_id, step, params, operation, size, metric
