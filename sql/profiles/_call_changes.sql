-- One row per place in the tree of calls: whether it is `new`, `gone` or `moved`, and whether it can be a row's subject.
with sided as (
    select
        *,
        case
            when not is_usual or least(whole_seconds, whole_baseline_seconds) = 0 then null
            when baseline_seconds = 0 and seconds >= 0.005 * whole_seconds then 'new'
            when seconds = 0 and baseline_seconds >= 0.005 * whole_baseline_seconds then 'gone'
        end as side,
    from _call_tree
),

-- A frame that lost about as much under its old callers as it gained under new ones has only moved.
moves as (
    select
        *,
        sum(seconds) filter (side = 'new') over (partition by pair, clock, frame)
            / sum(baseline_seconds) filter (side = 'gone') over (partition by pair, clock, frame) as gain,
        -- Vendors name kernels and their launches differently, so those count as their operator. In a comparison, a
        -- library's function counts as its caller, because the change is in the project's call of it.
        case category
            when 'kernel' then false
            when 'copy' then false
            when 'operator' then not regexp_matches(frame.name, '^(cu|cuda|hip)[A-Z]') or frame.name like '%Synchronize'
            when 'function' then in_project or whole_baseline_seconds = 0
            else true
        end as is_subject,
    from sided
)

select
    * exclude (side, gain),
    if(side is not null and is_subject and gain between 0.5 and 2, 'moved', side) as change,
from moves
