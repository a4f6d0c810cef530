-- One row per case of `_ranking` in a step that has held-out losses: its `place` by what it spent to reach the target.
-- A case without a place has a `status` that says why.
with races as (
    select
        run_id,
        case_key,
        is_by_cost,
        given_loss is not null as is_given,
        starting_loss,
        spent_per_second,
        learns,
        min(held_out_samples) as held_out_samples,
        min(held_out_targets) as held_out_targets,
        -- What it spent in each repeat, in the columns of `_evidence`.
        list(repeat order by repeat) as repeat_numbers,
        list(seconds_to_loss * spent_per_second order by repeat) as readings,
        bool_or(is_sequential) as is_sequential,
    from _loss_arrivals
    group by all
),

ranked as (from time_to_loss join races using (run_id, case_key))

select
    _ranking.* replace (
        if(outcome = 'reached', row_number() over rivals, null) as place,
        if(outcome is null, coalesce(status, 'no held_out'), nullif(outcome, 'reached')) as status
    ),
    ranked.* exclude (run_id, case_id, step, params, node, device, case_key),
    -- It was still learning when its steps ended, having spent less than the first case needed.
    coalesce(
        outcome = 'not reached' and learns
            and measured_seconds * spent_per_second < min(seconds_to_loss * spent_per_second) over (partition by contest),
        false
    ) as is_cut_short,
from _ranking
left join ranked using (run_id, case_key)
window rivals as (partition by contest order by seconds_to_loss * spent_per_second nulls last, _ranking.params)
qualify count(outcome) over (partition by run_id, _ranking.step) > 0
