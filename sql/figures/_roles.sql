-- One row per run, case, series and metric of `summary`: what it is for. Its own rows outrank its kind, and that `_metrics`.
with reported as (
    select run_id, case_id, series, metric, min(role) as role, min(label) as label
    from stored.metrics join _traits using (run_id, trial_id)
    group by run_id, case_id, series, metric
),

figures as (select run_id, case_id, series, metric, min(better) as better from summary group by all),

-- A metric that only shares its name with a known one has another direction, or none.
known as (
    from (select distinct metric, better from figures) as figure
    join _metrics on regexp_full_match(metric, name) and figure.better is not distinct from _metrics.better
    select metric, figure.better, role, label, place
)

select
    figures.*,
    coalesce(reported.role = 'score', reported.metric is not null and own_metrics) as is_own,
    known.role is not null as is_known,
    case
        when reported.role is not null then reported.role
        when list_has_any(by_products, [figures.metric, figures.series]) then 'by-product'
        when is_own and known.role = 'by-product' and figures.metric != 'padding_share' then 'score'
        else coalesce(known.role, 'score')
    end as purpose,
    if(purpose = 'speed', if(reported.role = 'speed', 0, known.place), null) as speed_rank,
    coalesce(reported.label, known.label) as label,
    if(reported.role = 'speed', 0, known.place) as priority,
    reported.label is not null or known.label is not null or is_own or (not is_known and purpose != 'by-product') as is_featured,
from figures
left join reported using (run_id, case_id, series, metric)
left join known on (known.metric, known.better) is not distinct from (figures.metric, figures.better)
join (select distinct on (run_id, case_id) * from _traits) using (run_id, case_id)
