-- One row per run, case and placement that has a baseline. To compare two runs, `compare` replaces this view.
select distinct
    run_id,
    case_id,
    placed_node as node,
    placed_device as device,
    run_id as baseline_run_id,
    baseline_case_id,
    placed_node as baseline_node,
    null::varchar as changes,
    null::varchar as length_changes,
    false as is_extra,  -- The figures of an extra pair are by-products, and so change no other pair's verdicts.
from trials
where baseline_case_id != case_id
