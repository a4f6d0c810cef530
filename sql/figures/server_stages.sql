-- One row per trial and measured stage that has `server_metrics`: what the server's queue and cache did meanwhile.
with steps as (
    select
        *,
        metric <> 'energy_joules' as is_on_page,
        -- A server may leave a counter off its page until that first rises.
        is_on_page and seconds > min(seconds) filter (is_on_page) over (partition by trial_id, stage) as is_later,
        coalesce(lag(value) over (partition by trial_id, stage, metric order by seconds), if(is_later, 0, null))
            as previous,
        -- A counter that fell has begun again from 0.
        if(value < previous, value, value - previous) as increase,
    from server_metrics
),

totals as (
    select
        run_id,
        trial_id,
        stage,
        max(value) filter (metric = 'running') as most_running,
        max(value) filter (metric = 'waiting') as most_waiting,
        max(value) filter (metric = 'kv_cache_share') as most_kv_cache_share,
        sum(increase) filter (metric = 'preemptions') as preemptions,
        sum(increase) filter (metric = 'queue_seconds')
            / nullif(sum(increase) filter (metric = 'queued_requests'), 0) as mean_queue_seconds,
        sum(increase) filter (metric = 'input_tokens') as input_tokens,
        sum(increase) filter (metric = 'output_tokens') as output_tokens,
        sum(increase) filter (metric = 'cached_tokens') as cached_tokens,
        sum(increase) filter (metric = 'cache_queries') as cache_queries,
        nullif(sum(increase) filter (metric = 'energy_joules'), 0) as energy_joules,
    from steps
    group by run_id, trial_id, stage
)

select
    * exclude (cached_tokens, cache_queries),
    cached_tokens / nullif(coalesce(cache_queries, input_tokens), 0) as cached_share,
from totals
