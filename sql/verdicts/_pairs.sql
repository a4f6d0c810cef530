-- One row per run and placed case that has a baseline in its run. `_verdicts` takes any table with these columns.
select
    run_id,
    case_key,
    run_id as baseline_run_id,
    baseline_key,
    null::varchar as changes,
    null::varchar as length_changes,
    null::double as machine_shift,  -- The cases of one run take turns on their machine.
    false as is_extra,  -- The figures of an extra pair are by-products, and so change no other pair's verdicts.
from _cases
where baseline_key != case_key
