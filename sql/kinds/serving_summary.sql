-- One row per run, serving case and placement: a server's throughput and latency under one load, and their cost.
with cases as (
    select
        *,
        -- A CPU counts as one GPU.
        if((config ->> 'url') is null, greatest(try_cast(config ->> 'gpus' as bigint), 1), (config ->> 'server_gpus')::bigint)
            as server_gpus,
        coalesce((config ->> 'price_per_hour')::double, (config ->> 'price_per_gpu_hour')::double * server_gpus)
            as price_per_hour,
    from _pivot(['serving'])
)

select
    run_id,
    names.* exclude (kind),
    if(coalesce(config ->> 'rate', config ->> 'trace') is null, try_cast(coalesce(config ->> 'concurrency', '1') as bigint), null)
        as concurrency,
    try_cast(config ->> 'rate' as double) as rate,
    if((config ->> 'trace') is null, null, try_cast(config ->> 'speed' as double)) as speed,
    value['max_rate_per_second'] as max_rate_per_second,
    value['max_speed'] as max_speed,
    value['max_concurrency'] as max_concurrency,
    value['requests_per_second'] as requests_per_second,
    value['tokens_per_second'] as tokens_per_second,
    low['tokens_per_second'] as tokens_per_second_low,
    high['tokens_per_second'] as tokens_per_second_high,
    value['goodput_per_second'] as goodput_per_second,
    value['good_share'] as good_share,
    value['error_share'] as error_share,
    value['ttft_p50_seconds'] as ttft_p50_seconds,
    value['ttft_p99_seconds'] as ttft_p99_seconds,
    value['tpot_p50_seconds'] as tpot_p50_seconds,
    value['tpot_p99_seconds'] as tpot_p99_seconds,
    value['latency_p50_seconds'] as latency_p50_seconds,
    value['latency_p99_seconds'] as latency_p99_seconds,
    value['gap_p99_seconds'] as gap_p99_seconds,
    value['first_answer_p50_seconds'] as first_answer_p50_seconds,
    value['cached_share'] as cached_share,
    value['ideal_cached_share'] as ideal_cached_share,
    value['joules_per_token'] as joules_per_token,
    value['startup_seconds'] as startup_seconds,
    tokens_per_second / server_gpus as tokens_per_gpu_second,
    tokens_per_second_low / server_gpus as tokens_per_gpu_second_low,
    tokens_per_second_high / server_gpus as tokens_per_gpu_second_high,
    1 / nullif(tpot_p50_seconds, 0) as tokens_per_user_second,
    1 / nullif(high['tpot_p50_seconds'], 0) as tokens_per_user_second_low,
    if(low['tpot_p50_seconds'] > 0, 1 / low['tpot_p50_seconds'], null) as tokens_per_user_second_high,
    price_per_hour / 3600 / nullif(tokens_per_second, 0) * 1e6 as cost_per_million_tokens,
    repeats,
    flags,
    case_key,
from cases
