-- One row per thing that a node or a device lacks, or that was not checked on it. `facts` are for the words of its `cause`.
with holders as (
    select run_id, case_id, model, figure, link, count(*) as holders from _peer_readings group by all
),

missing as (
    select run_id, 'missing' as cause, node, device, step, params, figure, [holders::varchar] as facts
    from (select distinct * exclude (status) from _placed_trials where status in ('ok', 'unsupported')) as peer
    join holders using (run_id, case_id)
    left join (select run_id, case_key, figure, true as has_it from _peer_readings) using (run_id, case_key, figure)
    where holders.model is not distinct from peer.model and coalesce(link = device, true)
    qualify has_it is null and 2 * holders > count(*) over (partition by run_id, case_id, peer.model, figure)
),

offered as (
    select run_id, node, min(model) as model, count(distinct device) filter (device like 'cuda:%') as gpus
    from _placed_trials
    where placement = 'each-gpu'
    group by run_id, node
),

fewer_gpus as (
    select run_id, 'fewer gpus' as cause, node, 'GPUs' as figure, [model] as facts, gpus as value, fleet
    from offered
    join (select run_id, model, mode(gpus order by gpus desc) as fleet from offered where gpus > 0 group by all)
        using (run_id, model)
    where gpus > 0 and gpus < fleet
),

-- With a dead driver, a node would pass for one without GPUs. 0x10de is NVIDIA.
lost_gpus as (
    select run_id, 'lost gpus' as cause, node, 'GPUs' as figure, [cards::varchar] as facts
    from (
        select
            run_id,
            node,
            [card for card in json_extract(info, '$.pcie[*]') if json_contains(card, '{"class": "gpu", "vendor": "0x10de"}')] as on_bus,
            coalesce(nullif(len(on_bus), 0), json_array_length(info, '$.accelerators.gpus')) as cards,
        from nodes
    )
    join offered using (run_id, node)
    where gpus = 0 and cards > 0
),

-- A program that ran, but did not test what it is for.
left_out as (
    select run_id, 'left out' as cause, placed_node as node, placed_device as device, step, params, [error] as facts
    from _last_trials
    where kind = 'command' and status = 'unsupported' and (details ->> 'lacks') is null
),

-- AMD's GPUs give no telemetry, and some of NVIDIA's lack a sensor.
sensors as (
    select
        ranks.run_id,
        node,
        device,
        concat_ws(
            ', ',
            if(count(throttle_reasons) = 0, 'heat and power', null),
            if(count(ecc_uncorrected) = 0, 'memory errors', null),
            if(count(gpu_processes) = 0, 'other processes', null)
        ) as silent,
    from telemetry
    join ranks using (trial_id, rank)
    where device like 'cuda:%'
    group by all
),

unwatched as (
    select run_id, 'unwatched' as cause, node, [string_agg(device, ', ' order by device), silent] as facts
    from sensors
    where silent != ''
    group by run_id, node, silent
),

unmeasured as (
    select run_id, 'unmeasured' as cause, node, [node] as facts
    from (
        select run_id, node from nodes
        except select run_id, unnest(nodes) from _placed_trials where status = 'ok'
        except select run_id, node from ranks join trials using (run_id, trial_id)
            where status = 'ok' and (config ->> 'expect') != '{}'
    )
)

from missing
union all by name from fewer_gpus
union all by name from lost_gpus
union all by name from left_out
union all by name from unwatched
union all by name from unmeasured
