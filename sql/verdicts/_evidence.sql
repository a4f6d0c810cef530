-- One row per run, case, placement, series and metric: its value in each repeat, and what the metric is for.
select
    run_id,
    case_key,
    series,
    metric,
    min(unit) as unit,
    min(better) as better,
    count(*) as repeats,
    list(repeat order by repeat, trial_id) as repeat_numbers,
    list(value order by repeat, trial_id) as readings,
    bool_or(max_repeats is not null) as is_sequential,
    bool_or(is_own) as is_own,
    bool_or(is_known) as is_known,
    min(purpose) = 'by-product' as is_by_product,
    min(speed_rank) as speed_rank,
    -- Only a training loss has these.
    min(seen) as seen,
    min(seen) != max(seen) as seen_varies,
from _trial_values
join trials using (trial_id)
join (select * exclude (better) from _roles) using (run_id, case_id, series, metric)
left join _samples_seen using (trial_id, series, metric)
-- Squaring a value past 1e150 would overflow, and fail the query for every case.
where isfinite(value) and abs(value) < 1e150
group by run_id, case_key, series, metric
