-- One row per iteration of an ok trial, with its ranks combined: work summed, and the slowest rank's time.
select
    run_id,
    trial_id,
    series,
    iteration,
    count(*) as ranks,
    bool_or(warmup) as warmup,
    max(seconds) as seconds,
    sum(samples)::bigint as samples,
    sum(tokens)::bigint as tokens,
    sum(padded_tokens)::bigint as padded_tokens,
    sum(target_tokens)::bigint as target_tokens,
    sum(flops) as flops,
    sum(bytes)::bigint as bytes,
    -- A rank's loss is a mean over its targets, so it counts by their number.
    weighted_avg(loss, coalesce(target_tokens, 1)) as loss,
from iterations
where trial_id in (select trial_id from trials where status = 'ok')
group by run_id, trial_id, series, iteration
