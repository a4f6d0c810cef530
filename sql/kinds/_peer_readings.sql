-- One row per row of `_readings`: the name of its `figure` among its peers, and any `excuse` for its being slow.
with shared_hosts as (
    select run_id, list(node) as sharing
    from (from nodes qualify count(info ->> 'host') over (partition by run_id, info ->> 'host') > 1)
    group by run_id
),

conditions as (
    select
        run_id,
        case_key,
        bool_or(not own_metrics and (config ->> 'gpus') = '0') as is_on_cpu,
        bool_or(gpus_at_once > 1 and (config ->> 'parallel') = 'true') as is_crowded,
        bool_or('remote-memory' in flags) as is_remote,
    from (select *, count(*) over (partition by run_id, case_id, repeat, placed_node) as gpus_at_once from _last_trials)
    join _traits using (run_id, trial_id)
    group by run_id, case_key
)

select
    _readings.*,
    -- The links within a node may differ by design, so each is compared with its like in other nodes.
    if(series like 'peer/%', device, null) as link,
    concat_ws(' ', nullif(series, ''), 'from ' || link, metric) as figure,
    kind = 'memory-bandwidth' and series in ('host-to-device', 'device-to-host') as is_host_copy,
    case
        when is_host_copy and is_crowded then 'crowded'
        when is_host_copy and is_remote then 'remote memory'
        when is_on_cpu and list_has_any(nodes, sharing) then 'shared cpu'
    end as excuse,
    -- Programs that measure several links at once on one host cost each other at most this share of a rate.
    if(excuse = 'shared cpu' and kind = 'command' and len(nodes) > 1, 0.5, 'infinity'::double) as most_excused,
from _readings
join conditions using (run_id, case_key)
left join shared_hosts using (run_id)
