-- One row per run, node and key, with SuperBench's names and units. Ranks are combined by each metric's reduce_op.
with reduced as (
    select
        run_id,
        node,
        prefix || coalesce('/' || run, '') || '/' || metric || if(reduce_op is null and is_ranked, ':' || slot, '') as key,
        min(unit) as unit,
        min(better) filter (placement = 'screened-pairs') as screened_for,
        _reduced(value, reduce_op, slot) as value,
    from _superbench_values
    group by run_id, node, key, if(placement in ('each-pair', 'screened-pairs'), trial_id, '')
),

-- A node is in many pairs. The median says how the node is, whatever one peer or link does.
-- A screened node has too few pairs for a median, and is sound if its best pair is.
figures as (
    select
        run_id,
        node,
        key,
        min(unit) as unit,
        case
            when not bool_and(isfinite(value)) then null
            when min(screened_for) = 'higher' then max(value)
            when min(screened_for) = 'lower' then min(value)
            else median(value)
        end as value,
    from reduced
    group by run_id, node, key
),

outcomes as (
    select
        trial.* exclude (node) rename (placed_nodes as pair),
        unnest(coalesce(placed_nodes, (select list(distinct node) from ranks where ranks.trial_id = trial.trial_id))) as node,
    from _superbench_trials as trial
),

culprits as (
    select run_id, step, _culprits(list(distinct pair) filter (status not in ('ok', 'unsupported')), list(distinct pair)) as nodes
    from outcomes
    where placement in ('each-pair', 'screened-pairs')
    group by run_id, step
),

blamed as (
    select outcomes.*
    from outcomes
    anti join culprits as bad
        on (bad.run_id, bad.step) = (outcomes.run_id, outcomes.step)
        and list_has_any(nodes, pair) and not list_contains(nodes, node)
),

return_codes as (
    select
        run_id,
        node,
        benchmark || annotation || model || '/return_code' || if(is_ranked and placement = 'each-gpu', ':' || gpu, '') as key,
        -- A failure outranks 34, which says that the hardware lacks something.
        arg_max(
            case status when 'ok' then 0 when 'unsupported' then 34 when 'timeout' then 124 when 'cancelled' then 124 else 4 end,
            case status when 'ok' then 0 when 'unsupported' then 1 when 'failed' then 3 else 2 end
        ) as value,
    from blamed
    group by run_id, node, key
),

burns as (
    select run_id, node, benchmark || annotation || '/gpu_' || coalesce(gpu, 0) || '_pass' as key, bool_and(status = 'ok')::int as value
    from outcomes
    where kind = 'burn' and status != 'unsupported' and ranks = 1
    group by run_id, node, key
),

sensors as (
    select
        telemetry.run_id,
        node,
        split_part(device, ':', 2) as gpu,
        max(temperature_celsius) as gpu_temperature,
        max(power_watts) as gpu_power,
        min(power_limit_watts) as gpu_power_limit,
        arg_max(ecc_corrected, time)::double as gpu_corrected_ecc,
        arg_max(ecc_uncorrected, time)::double as gpu_uncorrected_ecc,
    from telemetry
    join ranks using (trial_id, rank)
    semi join _judged_trials using (trial_id)
    group by telemetry.run_id, node, gpu
),

monitor as (
    select run_id, node, 'monitor/' || sensor || ':' || gpu as key, value
    from sensors
    unpivot (value for sensor in (columns('^gpu_')))
),

imported as (
    select run_id, node, key, try_cast(value as double) as value, unit
    from _superbench_imported
    where json_type(value) != 'VARCHAR' and isfinite(try_cast(value as double))
)

select run_id, node, key, value::double as value, unit
from (
    from figures
    union all by name from return_codes
    union all by name from burns
    union all by name from monitor
    union all by name from imported
)
where value is not null
