-- One row per run and placed case that has a baseline in its run. `_verdicts` takes any table with these columns.
-- More load is meant to change every figure. So a server is compared with its baseline's set-up under its own load.
with baselines as (
    select
        run_id,
        _cases.case_key,
        if(own.load != base.load, alike.case_key, baseline_key) as baseline_key,
    from _cases
    left join _loads as own using (run_id, case_key)
    left join (select * rename (case_key as baseline_key) from _loads) as base using (run_id, baseline_key)
    left join (select * rename (run_id as alike_run_id) from _loads) as alike
        on (alike_run_id, alike.step, alike.place) = (run_id, own.step, own.place)
        and (alike.set_up, alike.load) = (base.set_up, own.load)
)

select
    run_id,
    case_key,
    run_id as baseline_run_id,
    baseline_key,
    null::varchar as changes,
    null::varchar as length_changes,
    null::double as machine_shift,  -- The cases of one run take turns on their machine.
    {own: false, base: false} as held_up,
    false as is_extra,  -- The figures of an extra pair are by-products, and so change no other pair's verdicts.
from baselines
where baseline_key != case_key
