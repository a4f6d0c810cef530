-- One row per figure of a rank, under its name in SuperBench's keys. `slot` is its GPU, or its rank on its node.
with placed as (
    select
        trial.* exclude (node, gpu),
        ranks.node,
        coalesce(gpu, 0) + rank % ranks as slot,
        split_part(ranks.device, ':', 1) as device,
        if(kind = 'gemm' and series not like '%/%', (config ->> 'precision') || '/' || series, series) as full_series,
        if(kind = 'gemm', split_part(full_series, '/', 1), config ->> 'precision') as precision,
        figure.* exclude (trial_id, rank),
    from _rank_values as figure
    join ranks using (trial_id, rank)
    join _superbench_trials as trial using (trial_id)
    -- SuperBench has one figure per precision: here, the largest size's.
    qualify kind != 'gemm' or rank() over (partition by trial_id order by try_cast(split_part(full_series, '/', 2) as bigint) desc) = 1
),

precisions (precision, short) as (
    values ('float64', 'fp64'), ('float32', 'fp32'), ('float16', 'fp16'), ('bfloat16', 'bf16'), ('float8', 'fp8')
),

known as (
    select
        placed.* replace (
            names.benchmark as benchmark,
            regexp_replace(full_series || ' ' || metric, pattern, name)
                .replace('-', '')
                .replace('{gpu}', slot::varchar)
                .replace('{count}', (coalesce((config ->> 'size_bytes')::bigint, 1 << 30) // 4)::varchar)
                .replace('{precision}', coalesce(short, precision, '') || if(placed.kind = 'gemm' and precision not in ('float64', 'float32'), '_tc', ''))
                as metric,
            names.unit as unit,
            -- Trials on single GPUs are no job, so nothing joins them.
            if(placement = 'each-gpu' and names.benchmark = 'model-benchmarks', null, names.reduce_op) as reduce_op,
            if(power < 0, value / 10 ^ (-power), value * 10 ^ power) as value
        ),
    from placed
    join _superbench_names as names
        on names.kind = placed.kind and names.device in ('', placed.device)
        and regexp_full_match(full_series || ' ' || metric, pattern)
    left join precisions using (precision)
),

others as (
    select * replace (regexp_replace(concat_ws('_', nullif(series, ''), metric), '[/:]', '_', 'g') as metric)
    from placed
    where not is_known
)

select run_id, trial_id, node, placement, benchmark || annotation || model as prefix, run, metric, slot, is_ranked, unit, better, reduce_op, value
from (from known union all by name from others)
