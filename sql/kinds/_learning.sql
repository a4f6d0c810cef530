-- One row per ok trial with `held_out`: how its loss moved. Only the cases of one `contest` can be compared.
with curves as (
    select
        run_id,
        case_id,
        case_key,
        trial_id,
        repeat,
        -- The digest is of the held-out tokens, so it tells tokenizers apart too.
        json_array(run_id, step, node, device, digest)::varchar as contest,
        list({steps: steps, loss: loss} order by steps) as curve,
        min(loss) as lowest_loss,
        bool_or(loss is null) as is_non_finite,
    from held_out_losses
    -- Memory that ran out in one repeat would run out in a longer run too.
    anti join (select run_id, case_key from _last_trials where (details ->> 'lacks') = 'memory') using (run_id, case_key)
    group by all
),

totals as (
    select
        trial_id,
        list(seconds order by steps) as clock,  -- Its first item is for no step.
        max(steps) as steps,
        max(seconds) as seconds,
        max(tokens) as tokens,
        max(epochs) as epochs,
        arg_max(training_loss, steps) as training_loss,
    from _training_so_far
    group by trial_id
)

select
    * exclude (is_non_finite, training_loss, price),
    curve[1].loss as initial_loss,
    curve[-1].loss as final_loss,
    -- A model that has only learned a small set by heart also ends above its start, but with a low training loss.
    bool_or(is_non_finite or (final_loss > 1.01 * initial_loss and (epochs <= 1 or training_loss > initial_loss)))
        over (partition by run_id, case_key) as has_diverged,
    -- What the cases race for: money if each has a price, and else time.
    bool_and(coalesce(price_per_second > 0, false)) over (partition by contest) as is_by_cost,
    min(initial_loss) over (partition by contest) as starting_loss,
from curves
join totals using (trial_id)
join _prices using (run_id, case_id)
