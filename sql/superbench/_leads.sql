-- One row per figure of a node, GPU or pair that has peers: its `lead` over their median, as a share. A lag is negative.
-- Peers have the same hardware and, for a link between two GPUs, the same two. SuperBench's ranks can differ by design,
-- so there a rank's peers are the same rank on other nodes.
select
    run_id,
    case_key,
    step,
    params,
    node,
    device,
    series,
    metric,
    unit,
    value,
    (value / median(value) over peers - 1) * if(better = 'lower', -1, 1) as lead,
from (
    from _readings where kind != 'superbench'
    union all by name
    select *, device as model from summary where kind = 'superbench' and better is not null
)
window peers as (partition by run_id, model, case_id, series, metric, if(series like 'peer/%', device, null))
qualify count(*) over peers > 1 and median(value) over peers > 0 and isfinite(lead)
