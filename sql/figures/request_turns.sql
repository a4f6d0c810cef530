-- One row per run, case, placement and turn of its conversations, over the chosen stages of all repeats.
with turns as (
    select
        requests.*,
        case_key,
        -- The first token of a failed request, or of one that was not as asked for, ranks above all others.
        coalesce(if(requests.status = 'ok', ttft_seconds, null), 'infinity'::double) as ttft,
    from requests
    join trials using (trial_id)
    semi join (from request_stages where is_chosen) using (trial_id, stage)
    where turn is not null
)

select
    run_id,
    names.* exclude (kind),
    turn,
    count(*) as requests,
    avg(input_tokens) as mean_input_tokens,
    _finite(median(ttft)) as ttft_p50_seconds,
    _finite(quantile_cont(ttft, 0.99)) as ttft_p99_seconds,
    _rate(cached_tokens, input_tokens) as cached_share,
    _rate(ideal_cached_tokens, input_tokens) as ideal_cached_share,
    case_key,
from turns
join _cases using (run_id, case_key)
group by all
