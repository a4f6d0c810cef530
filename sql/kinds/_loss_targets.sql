-- One row per trial of `_learning`, with the loss that its contest races to.
-- Cases see different amounts of data in the same steps. So the default target comes from a budget that all were given,
-- and a case that misses it has had at least what the winner needed.
with gains as (
    select
        *,
        if(is_by_cost, price_per_second, 1) as spent_per_second,
        if(has_diverged, 0, min(starting_loss - lowest_loss) over of_case) as gain,
        max(seconds * spent_per_second) over of_case as spent,
    from _learning
    window of_case as (partition by contest, case_key)
),

-- A quick case that learns next to nothing must not cut the budget short.
learners as (
    select *, gain > 0.001 * starting_loss and gain >= 0.05 * max(gain) over (partition by contest) as learns from gains
),

budgets as (select *, min(spent) filter (learns) over (partition by contest) as budget from learners),

-- The last whole step within the budget, and the evaluations around it.
last_steps as (
    select
        *,
        len([moment for moment in clock if moment * spent_per_second <= budget * (1 + 1e-9)]) - 1 as last_step,
        [point for point in curve if point.steps <= last_step] as earlier,
        curve[len(earlier) + 1] as later,
    from budgets
),

affordable as (
    select
        *,
        (last_step - earlier[-1].steps) / (later.steps - earlier[-1].steps) as share,
        least(list_min([point.loss for point in earlier]), (1 - share) * earlier[-1].loss + share * later.loss) as loss,
        max(loss) over (partition by contest, case_key) as loss_within_budget,
    from last_steps
)

select
    affordable.* exclude (gain, spent, budget, last_step, earlier, later, share, loss, loss_within_budget),
    -- A resume may change it.
    arg_max_null((config ->> 'target_loss')::double, (started_at, trial_id)) over rivals as given_loss,
    -- The last tenth is left out, as a curve is flat there, and rounding would decide which cases arrive.
    coalesce(given_loss, 0.1 * starting_loss + 0.9 * min(loss_within_budget) filter (not has_diverged) over rivals)
        as target_loss,
    max_repeats is not null as is_sequential,
    (details ->> '$.held_out.samples')::bigint as held_out_samples,
    (details ->> '$.held_out.target_tokens')::bigint as held_out_targets,
from affordable
join trials using (trial_id)
window rivals as (partition by contest)
