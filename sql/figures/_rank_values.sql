-- One row per ok trial, rank, series and metric: each rank's own figures, before any are combined.
with figures as (
    select
        trial_id,
        rank,
        series,
        avg(seconds) as mean_seconds,
        _rate(samples, seconds) as samples_per_second,
        _rate(tokens, seconds) as tokens_per_second,
        _rate(flops, seconds) as flops_per_second,
        _rate(bytes, seconds) as bytes_per_second,
    from iterations
    where not warmup
    group by trial_id, rank, series
),

timed as (
    select trial_id, rank, series, metric, unit, better, value from figures
    unpivot (value for metric in (columns(* exclude (trial_id, rank, series))))
    join _metrics on regexp_full_match(metric, name)
    anti join metrics using (trial_id, series, metric)
)

select trial_id, rank, series, metric, unit, better, reduce_op, value
from (from timed union all by name from metrics)
where trial_id in (select trial_id from trials where status = 'ok')
