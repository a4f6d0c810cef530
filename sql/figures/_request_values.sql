-- One row per ok trial that sent requests, and figure of its chosen stage.
with figures as (
    select * exclude (run_id, stage, rate, speed, concurrency, requests, wall_seconds, is_chosen)
    from request_stages
    where is_chosen
)

select trial_id, '' as series, metric, unit, better, value from figures
unpivot (value for metric in (columns(* exclude (trial_id))))
join _metrics on regexp_full_match(metric, name)
