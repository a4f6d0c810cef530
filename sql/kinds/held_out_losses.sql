-- One row per ok train trial and evaluation: the held-out loss, and the steps, tokens, time and cost of training so far.
with points as (
    select
        run_id,
        case_key,
        trial_id,
        repeat,
        details ->> '$.held_out.digest' as digest,
        unnest(from_json(details -> '$.held_out.curve', '[{"step": "bigint", "loss": "double"}]')) as point,
    from trials
    where kind = 'train' and status = 'ok'
)

select
    run_id,
    names.* exclude (kind),
    trial_id,
    repeat,
    steps,
    tokens,
    epochs,
    seconds,
    seconds * price_per_second as cost,
    point.loss as loss,
    digest,
    case_key,
from (select *, point.step as steps from points)
join _training_so_far using (trial_id, steps)
join _cases using (run_id, case_key)
join _prices using (run_id, case_id)
