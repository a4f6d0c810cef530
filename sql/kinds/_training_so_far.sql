-- One row per ok trial with `held_out` and number of `steps` taken, from 0: what training has taken until then.
-- A warm-up step trains too, but its time is that of compiling and filling caches. It counts at the measured steps' rate.
with evaluated as (select trial_id from trials where kind = 'train' and status = 'ok' and json_exists(details, '$.held_out')),

steps as (
    select
        *,
        sum(seconds) filter (not warmup) over trial / sum(padded_tokens) filter (not warmup) over trial as seconds_per_slot,
    from job_iterations
    semi join evaluated using (trial_id)
    where series = ''
    window trial as (partition by trial_id)
)

select
    trial_id,
    iteration + 1 as steps,
    (sum(tokens) over so_far)::bigint as tokens,
    epoch as epochs,
    sum(if(warmup, padded_tokens * seconds_per_slot, seconds)) over so_far as seconds,
    loss as training_loss,
from steps
window so_far as (partition by trial_id order by iteration)
union all
select trial_id, 0, 0, 0, 0, null from evaluated
