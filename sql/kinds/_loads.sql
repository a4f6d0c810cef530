-- One row per run and placed case of a server: its axes that say how hard it is driven, and the others, its `set_up`.
select
    run_id,
    case_key,
    step,
    json_array(params -> 'concurrency', params -> 'rate', params -> 'speed')::varchar as load,
    json_merge_patch(params, '{"concurrency": null, "rate": null, "speed": null}')::varchar as set_up,
    concat(node, '/', device) as place,
from _cases
where kind = 'serving'
