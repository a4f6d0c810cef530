-- One row per last attempt with an each-* placement. `model` names its hardware, which says who its peers are.
with hardware as (
    select
        trial_id,
        if(count(*) > 1, count(*) || ' x ', '') || string_agg(distinct device_name, ' and ' order by device_name) as model,
    from ranks
    group by trial_id
)

select
    run_id,
    case_id,
    step,
    params,
    config ->> 'placement' as placement,
    placed_node as node,
    placed_device as device,
    placed_nodes as nodes,
    case_key,
    status,
    model,
from _last_trials
left join hardware using (trial_id)
where placed_node is not null
