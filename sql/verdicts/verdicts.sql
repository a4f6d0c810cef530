-- One row per run, case, placement, series and metric: its ratio to its baseline case, a 95% interval and a verdict.
with within_runs as (from _pairs)

select * exclude (is_speed, machine_ratio, machine_explains, is_extra) from _verdicts('within_runs')
