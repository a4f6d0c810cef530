-- One row per ok train trial, series and loss that its steps decide. Trials that saw the same samples agree in `seen`.
-- These sums need no `job_iterations`, which takes far longer.
with sums as (
    select
        trial_id,
        series,
        coalesce(sum(samples) filter (warmup), 0) as warmup_samples,
        sum(samples) filter (not warmup) as samples,
        sum(tokens) filter (not warmup) as tokens,
        sum(target_tokens) filter (not warmup) as target_tokens,
    from iterations
    where trial_id in (select trial_id from trials join _traits using (trial_id) where trains and status = 'ok')
    group by trial_id, series
),

trained as (
    select
        trial_id,
        series,
        json_array(
            config ->> 'seed', config ->> 'limit', inputs ->> 'data', warmup_samples, samples, tokens, target_tokens
        ) as seen,
        details ->> '$.held_out.digest' as held_out,
    from sums
    join trials using (trial_id)
)

select trial_id, series, 'loss' as metric, seen::varchar as seen
from trained
anti join (select trial_id, series from metrics where metric = 'loss') using (trial_id, series)
union all
select trial_id, series, 'held_out_loss', json_array(seen, held_out)::varchar from trained where held_out is not null
