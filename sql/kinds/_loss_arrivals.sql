-- One row per trial of `_loss_targets`, with the steps and the time that it took to reach the target, if it did.
-- Between two evaluations the loss is taken to fall evenly, and the step in which it arrives counts whole.
with stretches as (
    select
        *,
        if(has_diverged, null, list_position([point.loss <= target_loss for point in curve], true)) as number,
        curve[number - 1] as above,
        curve[number] as below,
    from _loss_targets
),

arrivals as (
    select
        * exclude (curve, number, above, below),
        if(
            number = 1,
            0,
            above.steps + ceil((below.steps - above.steps) * ((above.loss - target_loss) / (above.loss - below.loss)))
        )::bigint as steps_to_loss,
        -- All that was really seen is that it arrived between these two.
        clock[above.steps + 2] as earliest_seconds,
        clock[below.steps + 1] as latest_seconds,
    from stretches
)

select * exclude (clock), clock[steps_to_loss + 1] as seconds_to_loss from arrivals
