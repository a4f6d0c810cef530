-- One row per run and placed case: the names of the devices that its ok trials ran on.
select run_id, case_key, string_agg(distinct device_name, ' and ' order by device_name) as hardware
from ranks
join trials using (run_id, trial_id)
where status = 'ok'
group by run_id, case_key
