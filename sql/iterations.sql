-- One row per iteration and rank, warm-up and failed trials included.
select
    run_id,
    trial_id,
    series,
    rank,
    iteration,
    warmup,
    seconds,
    samples,
    tokens,
    padded_tokens,
    target_tokens,
    flops,
    bytes,
    loss,
from stored.iterations
