-- One row per run, case and placement of a train step with `must_fit: false` or `held_out`.
-- Its `place` is by the time of an epoch. A case without a place has a `status` that says why.
with outcomes as (
    select
        run_id,
        case_key,
        -- Memory that ran out in one repeat would run out in a whole epoch too.
        bool_or(status = 'unsupported' and (details ->> 'lacks') is not distinct from 'memory') as is_too_large,
        if(bool_or(status = 'ok'), 'no epoch time', first(status order by repeat)) as outcome,
        min(json_array(config -> 'data', config -> 'limit')::varchar) as data,
    from _last_trials
    where kind = 'train'
        and (run_id, step) in (
            select (run_id, step) from trials
            where kind = 'train' and ((config ->> 'must_fit') = 'false' or (config ->> 'held_out') is not null)
        )
    group by run_id, case_key
),

figures as (select train_summary.* from train_summary join outcomes using (run_id, case_key) where not is_too_large)

select
    run_id,
    names.* exclude (kind),
    if(epoch_seconds is null, null, row_number() over rivals) as place,
    case when is_too_large then 'does not fit' when epoch_seconds is null then outcome end as status,
    batch_size,
    trained_parameters,
    tokens_per_second,
    peak_memory_bytes,
    epoch_seconds,
    epoch_cost,
    warning,
    -- Cases that differ in this have epochs of different data.
    json_array(data, left_out_share)::varchar as epoch_data,
    case_key,
from outcomes
join _cases using (run_id, case_key)
left join figures using (run_id, case_key)
window rivals as (partition by run_id, _cases.step, _cases.node, _cases.device order by epoch_seconds nulls last, _cases.params)
