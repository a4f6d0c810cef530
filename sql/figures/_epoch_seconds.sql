-- The time of an epoch's steps, from the measured ones. A step takes a fixed time, and a time for each unit of its work.
-- A plain rate would scale the fixed time too, and so be far off where the measured batches are not typical.
-- Neither time can be negative. Where the steps cannot tell them apart, all of it counts as time for the work.
create macro _epoch_seconds(work, seconds, epoch_work, epoch_steps) as coalesce(
    if(
        count(work) >= 3 and min(work) < max(work),
        epoch_steps * regr_avgy(seconds, work)
        + (epoch_work - epoch_steps * avg(work)) * least(greatest(regr_slope(seconds, work), 0), 1 / _rate(work, seconds)),
        null
    ),
    epoch_work / nullif(_rate(work, seconds), 0)
)
