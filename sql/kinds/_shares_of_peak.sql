-- One row per run, model of device, and product or copy of a placed case: the median device's share of its peak.
with devices as (
    select
        run_id,
        case_key,
        step,
        params,
        model,
        kind = 'gemm' as is_product,
        regexp_replace(series, '(^|/)\d+$', '') as operation,
        max(share_of_peak) as share,  -- A small product cannot reach the peak, so a device counts with its best size.
    from micro_summary
    join (select run_id, case_key, model from _placed_trials where model is not null) using (run_id, case_key)
    join (select run_id, case_key, config ->> 'precision' as precision from trials) using (run_id, case_key)
    where kind in ('gemm', 'memory-bandwidth') and share_of_peak is not null
        -- Nobody has published what share of these peaks a sound GPU reaches.
        and coalesce(nullif(operation, ''), precision, '') not in ('float8', 'int8')
    group by all
)

select run_id, step, params, model, is_product, operation, median(share) as share from devices group by all
