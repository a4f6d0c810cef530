-- One row per finished trial, whatever its status.
select
    run_id,
    trial_id,
    case_id,
    step,
    kind,
    params::json as params,
    config::json as config,
    repeat,
    attempt,
    status,
    flags,
    error,
    details::json as details,
    started_at,
    ended_at,
    baseline_case_id,
from stored.trials
