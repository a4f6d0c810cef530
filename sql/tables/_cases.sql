-- One row per run and placed case. Other views group by `run_id` and `case_key`, and then select its `names.*`.
select distinct on (run_id, case_key)
    run_id,
    case_id,
    step,
    kind,
    params,
    placed_node as node,
    placed_device as device,
    {case_id: case_id, step: step, kind: kind, params: params, node: node, device: device} as names,
    placed_nodes as nodes,
    case_key,
    baseline_case_id,
    _case_key(baseline_case_id, placed_node, placed_device) as baseline_key,
from trials
