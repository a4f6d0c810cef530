-- One row per ok trial of a case that measured a checkpoint: the number of saves in an epoch, and what one costs.
with measured as (
    select
        trial_id,
        max(value) filter (metric = 'epoch_saves') as saves,
        max(value) filter (metric = 'save_complete_seconds') as complete_seconds,
        sum(value) filter (metric in ('save_pause_seconds', 'save_slowdown_seconds')) as lost_seconds,
    from metrics
    where metric = 'epoch_saves' or starts_with(metric, 'save_')
    group by trial_id
)

-- A repeat that measured no save takes the others' figures, or its epoch would look shorter.
select
    trial_id,
    measured.saves is not null as has_saved,
    coalesce(saves, avg(saves) over repeats) as saves,
    coalesce(complete_seconds, avg(complete_seconds) over repeats) as complete_seconds,
    coalesce(lost_seconds, avg(lost_seconds) over repeats) as lost_seconds,
from trials
left join measured using (trial_id)
where status = 'ok'
window repeats as (partition by run_id, case_key)
qualify count(measured.saves) over repeats > 0
