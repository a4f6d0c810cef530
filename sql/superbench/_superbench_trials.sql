-- One row per trial that counts: the parts of SuperBench's keys that it decides.
with benchmarks as (
    select kind, arg_min(benchmark, (benchmark != 'mem-bw', benchmark)) as benchmark from _superbench_names group by kind
),

described as (
    select
        * rename (placed_node as node, placed_device as device),
        kind in ('train', 'infer') as has_model,
        -- The axes that a key's model or metric does not already show.
        [
            regexp_replace(axis || '=' || coalesce(json_extract_string(params, '/' || replace(replace(axis, '~', '~0'), '/', '~1')), 'null'), '[/:\s]', '_', 'g')
            for axis in json_keys(params)
            if not ((axis = 'precision' and (has_model or kind = 'gemm')) or (axis = 'model' and has_model))
        ] as axes,
        step != kind and count(distinct step) over (partition by run_id, kind) > 1 as needs_step,
    from _judged_trials
    where kind != 'superbench'
)

select
    run_id,
    trial_id,
    step,
    kind,
    status,
    node,
    placed_nodes,
    config,
    coalesce(benchmark, step) as benchmark,
    benchmark is not null as is_known,
    coalesce(':' || nullif(array_to_string(if(needs_step and is_known, [step], []) || axes, ','), ''), '') as annotation,
    if(
        has_model,
        '/pytorch-' || regexp_replace(replace(replace(config ->> 'model', 'preset:resnet-', 'resnet'), 'preset:', ''), '[/:]', '-', 'g'),
        ''
    ) as model,
    if(max(repeat) over (partition by run_id, case_id) > 0, repeat, null) as run,
    coalesce(config ->> 'placement', 'any') as placement,
    try_cast(regexp_extract(device, 'cuda:(\d+)', 1) as integer) as gpu,
    -- Failed trials count too, so that a key keeps its rank when the others are lost.
    coalesce(try_cast(config ->> 'ranks' as integer), 1) as ranks,
    greatest(ranks, count(distinct device) over (partition by run_id, case_id, node)) > 1 as is_ranked,
from described
left join benchmarks using (kind)
