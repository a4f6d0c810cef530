-- One row per run, train case with `held_out`, and placement: its time and cost to the target loss, with 95% intervals.
with cases as (
    select
        run_id,
        case_key,
        contest,
        target_loss,
        price_per_second,
        case
            when bool_or(has_diverged) then 'diverged'
            when count(seconds_to_loss) = count(*) then 'reached'
            when bool_and(lowest_loss >= 0.999 * initial_loss) then 'did not learn'
            else 'not reached'
        end as outcome,
        if(outcome = 'reached', avg(steps_to_loss), null) as mean_steps,
        if(outcome = 'reached', favg(seconds_to_loss), null) as mean_seconds,
        stddev_samp(seconds_to_loss) / sqrt(count(*)) as error,
        count(*) as repeats,
        favg(initial_loss) as initial_loss,
        if(count(final_loss) = count(*), favg(final_loss), null) as final_loss,
        min(steps) as measured_steps,
        min(tokens) as measured_tokens,
        min(epochs) as measured_epochs,
        favg(seconds) as measured_seconds,
    from _loss_arrivals
    group by run_id, case_key, contest, target_loss, price_per_second
),

margins as (select *, error * _student_t(nullif(repeats - 1, 0)) as margin from cases)

select
    run_id,
    names.* exclude (kind),
    target_loss,
    outcome,
    mean_steps as steps_to_loss,
    mean_seconds as seconds_to_loss,
    if(margin > mean_seconds, 0, mean_seconds - margin) as seconds_to_loss_low,
    mean_seconds + margin as seconds_to_loss_high,
    seconds_to_loss * price_per_second as cost_to_loss,
    seconds_to_loss_low * price_per_second as cost_to_loss_low,
    seconds_to_loss_high * price_per_second as cost_to_loss_high,
    repeats,
    initial_loss,
    final_loss,
    measured_steps,
    measured_tokens,
    measured_epochs,
    measured_seconds,
    contest,
    case_key,
from margins
join _cases using (run_id, case_key)
