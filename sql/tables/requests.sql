-- One row per request to a server, warm-up and failed ones included. Each delay counts from when the request was due.
with limits as (
    select
        trial_id,
        (config ->> '$.limits.ttft')::double as ttft_limit,
        (config ->> '$.limits.tpot')::double as tpot_limit,
        (config ->> '$.limits.latency')::double as latency_limit,
        (config ->> 'api') = 'embeddings' as is_embedding,
    from trials
),

-- A cut prompt leaves every delay unknown, a buffered stream those of its tokens, and a long reply that of its end.
judged as (
    select
        * exclude (filename) replace (coalesce(mismatches, []) as mismatches),
        not list_has_any(coalesce(mismatches, []), ['cut-prompts', 'buffered-stream']) as has_token_times,
        not list_has_any(coalesce(mismatches, []), ['cut-prompts', 'long-outputs']) as is_asked_work,
    from stored.requests
)

select
    own.*,
    -- Tokens need not show as text. Then the end of the reply is the first sign of them.
    if(has_token_times and is_embedding is not true, coalesce(chunk_seconds[1], if(status = 'ok', ended_seconds, null)) - due_seconds, null)
        as ttft_seconds,
    if(has_token_times, answer_seconds - due_seconds, null) as first_answer_seconds,
    if(status = 'ok' and is_asked_work, ended_seconds - due_seconds, null) as latency_seconds,
    if(status = 'ok', ended_seconds - due_seconds - ttft_seconds, null) / nullif(output_tokens - first_tokens, 0)
        as tpot_seconds,
    if(has_token_times, [pair[2] - pair[1] for pair in list_zip(chunk_seconds, chunk_seconds[2:], true)], null)
        as gap_seconds,
    -- NULL where that cannot be told: the trial is still running, or the server did not count the tokens.
    status = 'ok'
        and mismatches = []
        and if(limits.trial_id is null, null, true)
        and (ttft_limit is null or ttft_seconds <= ttft_limit)
        and (latency_limit is null or latency_seconds <= latency_limit)
        and (tpot_limit is null or output_tokens = first_tokens or tpot_seconds <= tpot_limit) as meets_limits,
from judged as own
left join limits using (trial_id)
