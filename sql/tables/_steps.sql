-- One row per run and step. `place` is the order in which the steps started.
select run_id, step, min(kind) as kind, row_number() over (partition by run_id order by min(started_at), step) as place
from trials
group by run_id, step
