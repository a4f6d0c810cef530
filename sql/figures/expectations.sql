-- One row per run, case, placement, bound of `expect` and series that it covers. `outcome` is met, missed or not judged.
with cases as (
    select
        run_id,
        case_key,
        -- A resume may have changed the bounds.
        json_transform(
            first(config order by started_at desc) -> 'expect',
            '"map(varchar, struct(min double, max double, series varchar)[])"'
        ) as expect,
        bool_or(status = 'ok') as passed,
        bool_or(status = 'ok' and list_contains(flags, 'non-finite')) as non_finite,
        first(status order by started_at desc) as last_status,
    from _last_trials
    where (config ->> 'expect') != '{}'
    group by run_id, case_key
),

bounds as (
    select * exclude (expect, entry), entry.key as metric, unnest(entry.value) as bound
    from (select *, unnest(map_entries(expect)) as entry from cases)
)

select
    bounds.run_id,
    names.* exclude (kind),
    coalesce(summary.series, bound.series) as series,
    bounds.metric,
    unit,
    value,
    bound.min as min,
    bound.max as max,
    case
        when value < bound.min or value > bound.max then 'missed'
        when value is not null then 'met'
        when non_finite then 'missed'  -- `summary` leaves out a NaN, which is within no bounds.
        else 'not judged'
    end as outcome,
    case
        when value is not null then null
        when non_finite then 'it is not a finite number'
        when passed then 'the step gave no such figure'
        else 'no trial passed: the last is ' || last_status
    end as reason,
    bounds.case_key,
from bounds
join _cases using (run_id, case_key)
left join summary
    on (summary.run_id, summary.case_key, summary.metric) = (bounds.run_id, bounds.case_key, bounds.metric)
    and coalesce(bound.series = summary.series, true)
