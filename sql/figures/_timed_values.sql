-- One row per ok trial, series and figure of its steady state.
with peaks as (
    select trial_id, series, max(value) as peak from metrics where metric = 'peak_flops_per_second' group by trial_id, series
),

-- The work of one pass over the data, in the one measure that a step's time follows best.
epochs as (
    select
        trial_id,
        series,
        max(value) filter (metric = 'epoch_flops') as epoch_flops,
        max(value) filter (metric = 'epoch_padded_tokens') as epoch_padded_tokens,
        max(value) filter (metric = 'epoch_samples') as epoch_samples,
        max(value) filter (metric = 'epoch_steps') as epoch_steps,
    from metrics
    where starts_with(metric, 'epoch_') and trial_id in (select trial_id from _traits where trains)
    group by trial_id, series
),

figures as (
    select
        trial_id,
        series,
        median(seconds) as median_seconds,
        _rate(samples, seconds) as samples_per_second,
        _rate(tokens, seconds) as tokens_per_second,
        _rate(flops, seconds) as flops_per_second,
        _rate(bytes, seconds) as bytes_per_second,
        -- A median would miss a rare stall. A series with a rate is judged by its total time already.
        if(
            coalesce(samples_per_second, tokens_per_second, flops_per_second, bytes_per_second) is null,
            avg(seconds) filter (is_paired),
            null
        ) as iteration_seconds,
        sum(padded_tokens - tokens) / nullif(sum(padded_tokens) filter (tokens is not null), 0) as padding_share,
        weighted_avg(if(isfinite(loss), loss, null), coalesce(target_tokens, 1)) as loss,
        quantile_cont(seconds, 0.9) filter (percentiles) as p90_seconds,
        quantile_cont(seconds, 0.99) filter (percentiles) as p99_seconds,
        max(seconds) filter (percentiles) as max_seconds,
        sum(data_seconds) filter (percentiles) / nullif(sum(seconds), 0) as data_share,
        avg(lag_seconds) filter (percentiles and ranks > 1) as rank_lag_seconds,
        flops_per_second / max(peak) filter (percentiles) as mfu,
        coalesce(
            _epoch_seconds(flops, seconds, max(epoch_flops), max(epoch_steps)),
            _epoch_seconds(padded_tokens, seconds, max(epoch_padded_tokens), max(epoch_steps)),
            _epoch_seconds(samples, seconds, max(epoch_samples), max(epoch_steps))
        ) as stepping_seconds,
    from job_iterations
    join (select trial_id, percentiles, is_paired from _traits) using (trial_id)
    left join peaks using (trial_id, series)
    left join epochs using (trial_id, series)
    where not warmup
    group by trial_id, series
),

-- A save in the background must be complete before the next one starts, and the last before the epoch ends.
with_saving as (
    select
        figures.* exclude (stepping_seconds),
        (saves - 1) * greatest(lost_seconds, complete_seconds - stepping_seconds / saves)
            + if(stepping_seconds is null, null, complete_seconds) as saving_seconds,
        if(has_saved, saving_seconds, null) as epoch_save_seconds,
        stepping_seconds + coalesce(saving_seconds, 0) as epoch_seconds,
    from figures
    left join _saves using (trial_id)
)

select trial_id, series, metric, unit, better, value from (select * exclude (saving_seconds) from with_saving)
unpivot (value for metric in (columns(* exclude (trial_id, series))))
join _metrics on regexp_full_match(metric, name)
