-- One row per run and train case: its `price` for a GPU's hour, and that of a second of all its GPUs.
-- A resume may change the price, so the latest trial's counts.
select distinct on (run_id, case_id)
    run_id,
    case_id,
    (config ->> 'price_per_gpu_hour')::double as price,
    -- A rank has one GPU. On a CPU, it is priced as one.
    price / 3600 * coalesce((config ->> 'nodes')::bigint, 1) * coalesce((config ->> 'ranks')::bigint, 1) as price_per_second,
from trials
where kind = 'train'
order by started_at desc, attempt desc, repeat desc
