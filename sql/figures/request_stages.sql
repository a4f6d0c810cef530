-- One row per ok trial and measured stage of its requests. A rate is work over wall time, as requests overlap.
with measured as (
    select
        requests.*,
        requests.status = 'ok' as is_ok,
        (config ->> 'limits') is not null as has_limits,
        (config ->> 'api') is not distinct from 'embeddings' as is_embedding,
        if(is_embedding, input_tokens, output_tokens) as tokens,  -- Those that the server's work is counted in.
    from requests
    join trials using (trial_id)
    where not warmup and trials.status = 'ok'
),

-- Leaving failed requests out would flatter a percentile. Each counts as the slowest, or as long as it waited.
-- A delay that cannot be known ranks above all others, and a percentile that reaches one is left out.
ranked as (
    select
        * exclude (ttft_seconds, tpot_seconds, latency_seconds),
        coalesce(ttft_seconds, ended_seconds - due_seconds) as waited,
        case
            when is_embedding then null
            when not has_token_times then 'infinity'::double
            when is_ok then waited
            else greatest(waited, max(ttft_seconds) over stage)
        end as ttft,
        case
            when not has_token_times then 'infinity'::double
            when is_ok then tpot_seconds
            else max(tpot_seconds) over stage
        end as tpot,
        case
            when not is_asked_work then 'infinity'::double
            when is_ok then latency_seconds
            else greatest(ended_seconds - due_seconds, max(latency_seconds) over stage)
        end as latency,
    from measured
    window stage as (partition by trial_id, stage)
),

gaps as (
    select trial_id, stage, median(gap) as gap_p50_seconds, quantile_cont(gap, 0.99) as gap_p99_seconds
    from (select trial_id, stage, unnest(gap_seconds) as gap from measured)
    group by trial_id, stage
),

stages as (
    select
        run_id,
        trial_id,
        stage,
        min(rate) as rate,
        min(speed) as speed,
        min(concurrency) as concurrency,
        count(*) as requests,
        nullif(max(ended_seconds) - min(due_seconds), 0) as wall_seconds,
        -- If over 1% of the replies were other work, the throughput is not that of the step's load.
        if(avg(is_asked_work::int) < 0.99, null, count(*) filter (is_ok)) / wall_seconds as requests_per_second,
        if(requests_per_second is null or bool_or(is_ok and tokens is null), null, sum(tokens) filter (is_ok))
            / wall_seconds as tokens_per_second,
        if(bool_and(has_limits and meets_limits is not null), avg(meets_limits::int), null) as good_share,
        good_share * count(*) / wall_seconds as goodput_per_second,
        avg((not is_ok)::int) as error_share,
        _finite(median(ttft)) as ttft_p50_seconds,
        _finite(quantile_cont(ttft, 0.99)) as ttft_p99_seconds,
        _finite(median(tpot)) as tpot_p50_seconds,
        _finite(quantile_cont(tpot, 0.99)) as tpot_p99_seconds,
        _finite(median(latency)) as latency_p50_seconds,
        _finite(quantile_cont(latency, 0.99)) as latency_p99_seconds,
        -- Only for a model that reasons first, and only if every request got as far as its answer.
        if(bool_or(answer_seconds > chunk_seconds[1]) and count(first_answer_seconds) = count(*), median(first_answer_seconds), null)
            as first_answer_p50_seconds,
        _rate(cached_tokens, input_tokens) as cached_share,
        _rate(ideal_cached_tokens, input_tokens) as ideal_cached_share,
    from ranked
    group by run_id, trial_id, stage
),

found as (
    select trial_id, max(value) as highest
    from metrics
    where metric in ('max_rate_per_second', 'max_concurrency')
    group by trial_id
)

select
    stages.*,
    gap_p50_seconds,
    gap_p99_seconds,
    energy_joules / nullif(tokens_per_second * wall_seconds, 0) as joules_per_token,
    -- The stage that gives the trial its figures: its only one, or that of the load found, or else the lowest.
    row_number() over (
        partition by trial_id order by coalesce(rate, concurrency) is distinct from highest, rate, concurrency
    ) = 1 as is_chosen,
from stages
left join gaps using (trial_id, stage)
left join (select trial_id, stage, energy_joules from server_stages) using (trial_id, stage)
left join found using (trial_id)
