-- One row per run, serving case and placement: a server's throughput and latency under one load, and their cost.
with figures as (
    select
        run_id,
        case_id,
        step,
        params,
        node,
        device,
        max(value) filter (metric = 'max_rate_per_second') as max_rate_per_second,
        max(value) filter (metric = 'max_speed') as max_speed,
        max(value) filter (metric = 'max_concurrency') as max_concurrency,
        max(value) filter (metric = 'requests_per_second') as requests_per_second,
        max(value) filter (metric = 'tokens_per_second') as tokens_per_second,
        max(ci_low) filter (metric = 'tokens_per_second') as tokens_per_second_low,
        max(ci_high) filter (metric = 'tokens_per_second') as tokens_per_second_high,
        max(value) filter (metric = 'goodput_per_second') as goodput_per_second,
        max(value) filter (metric = 'good_share') as good_share,
        max(value) filter (metric = 'error_share') as error_share,
        max(value) filter (metric = 'ttft_p50_seconds') as ttft_p50_seconds,
        max(value) filter (metric = 'ttft_p99_seconds') as ttft_p99_seconds,
        max(value) filter (metric = 'tpot_p50_seconds') as tpot_p50_seconds,
        max(ci_low) filter (metric = 'tpot_p50_seconds') as tpot_low,
        max(ci_high) filter (metric = 'tpot_p50_seconds') as tpot_high,
        max(value) filter (metric = 'tpot_p99_seconds') as tpot_p99_seconds,
        max(value) filter (metric = 'latency_p50_seconds') as latency_p50_seconds,
        max(value) filter (metric = 'latency_p99_seconds') as latency_p99_seconds,
        max(value) filter (metric = 'gap_p99_seconds') as gap_p99_seconds,
        max(value) filter (metric = 'first_answer_p50_seconds') as first_answer_p50_seconds,
        max(value) filter (metric = 'cached_share') as cached_share,
        max(value) filter (metric = 'ideal_cached_share') as ideal_cached_share,
        max(value) filter (metric = 'joules_per_token') as joules_per_token,
        max(value) filter (metric = 'startup_seconds') as startup_seconds,
        max(repeats) as repeats,
        list_sort(list_distinct(flatten(list(flags)))) as flags,
    from summary
    where kind = 'serving'
    group by run_id, case_id, step, params, node, device
),

-- A resume may have changed the price.
settings as (
    select run_id, case_id, placed_node, placed_device, first(config order by started_at desc) as config
    from trials
    where kind = 'serving' and status = 'ok'
    group by run_id, case_id, placed_node, placed_device
),

loads as (
    select
        run_id,
        case_id,
        placed_node,
        placed_device,
        if(coalesce(config ->> 'rate', config ->> 'trace') is null, try_cast(coalesce(config ->> 'concurrency', '1') as bigint), null)
            as concurrency,
        try_cast(config ->> 'rate' as double) as rate,
        if((config ->> 'trace') is null, null, try_cast(config ->> 'speed' as double)) as speed,
        -- A CPU counts as one GPU.
        if((config ->> 'url') is null, greatest(try_cast(config ->> 'gpus' as bigint), 1), (config ->> 'server_gpus')::bigint)
            as server_gpus,
        coalesce(
            (config ->> 'price_per_hour')::double,
            (config ->> 'price_per_gpu_hour')::double * server_gpus
        ) as price_per_hour,
    from settings
)

select
    run_id,
    case_id,
    step,
    params,
    node,
    device,
    concurrency,
    rate,
    speed,
    figures.* exclude (run_id, case_id, step, params, node, device, tpot_low, tpot_high, repeats, flags),
    tokens_per_second / server_gpus as tokens_per_gpu_second,
    tokens_per_second_low / server_gpus as tokens_per_gpu_second_low,
    tokens_per_second_high / server_gpus as tokens_per_gpu_second_high,
    1 / nullif(tpot_p50_seconds, 0) as tokens_per_user_second,
    1 / nullif(tpot_high, 0) as tokens_per_user_second_low,
    if(tpot_low > 0, 1 / tpot_low, null) as tokens_per_user_second_high,
    price_per_hour / 3600 / nullif(tokens_per_second, 0) * 1e6 as cost_per_million_tokens,
    repeats,
    flags,
from figures
join loads using (run_id, case_id)
where (placed_node, placed_device) is not distinct from (node, device)
