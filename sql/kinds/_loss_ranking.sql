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
        min(lowest_loss) as lowest_loss,
        avg(earliest_seconds * spent_per_second) as least_spent,
        avg(latest_seconds * spent_per_second) as most_spent,
        -- What it spent in each repeat, in the columns of `_evidence`.
        list(repeat order by repeat) as repeat_numbers,
        list(seconds_to_loss * spent_per_second order by repeat) as readings,
        bool_or(is_sequential) as is_sequential,
    from _loss_arrivals
    group by all
),

ranked as (
    select
        *,
        seconds_to_loss * spent_per_second as needed,
        measured_seconds * spent_per_second / min(needed) over (partition by contest) as share_of_winner,
    from time_to_loss
    join races using (run_id, case_key)
)

select
    _ranking.* replace (
        if(outcome = 'reached', row_number() over rivals, null) as place,
        if(outcome is null, coalesce(status, 'no held_out'), nullif(outcome, 'reached')) as status
    ),
    ranked.* exclude (run_id, case_id, step, params, node, device, case_key),
    -- Its steps ended before it had spent what the winner needed, and it had learned much, or enough for so little.
    coalesce(
        outcome = 'not reached' and share_of_winner < 1
            and (learns or initial_loss - lowest_loss >= share_of_winner * (initial_loss - target_loss)),
        false
    ) as is_cut_short,
from _ranking
left join ranked using (run_id, case_key)
window rivals as (partition by contest order by needed nulls last, _ranking.params)
qualify count(outcome) over (partition by run_id, _ranking.step) > 0
