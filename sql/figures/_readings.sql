-- One row per placed case, device and figure to compare it by: each series' primary speed, and a kind's own scores.
with models as (select run_id, case_key, nodes, min(model) as model from _placed_trials group by all)

select summary.*, nodes, model, coalesce(standard_error / nullif(abs(value), 0), 0) as noise
from summary
join _roles using (run_id, case_id, series, metric, better)
join models using (run_id, case_key)
qualify speed_rank = min(speed_rank) over (partition by run_id, case_id, series)
    or (purpose = 'score' and (is_own or not is_known) and metric != 'loss')
