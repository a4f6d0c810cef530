-- The time of an epoch's steps, from the measured ones. A step takes a fixed time, and a time for each unit of its work.
-- A plain rate would scale the fixed time too, and so be far off where the measured batches are not typical.
-- The second term mends that: it has a fixed time for each step that the epoch has more than the plain rate assumes.
create macro _epoch_seconds(work, seconds, epoch_work, epoch_steps) as
    epoch_work / nullif(_rate(work, seconds), 0) + coalesce(
        if(count(work) >= 3 and min(work) < max(work), _fixed_seconds(work, seconds), null)
            * (epoch_steps - epoch_work / avg(work)),
        0
    )
