-- One row per run, case, series and rank that the other ranks wait for: its `cause`, and the time that this costs.
with steps as (
    select
        trial_id,
        series,
        iteration,
        rank,
        max(seconds) over step as seconds,
        busy_seconds,
        coalesce(data_seconds, 0) as loader,
        -- Padding takes time and has no FLOPs.
        if(bool_or(padded_tokens > tokens) over step, padded_tokens, coalesce(flops, tokens, samples)) as counted,
        if(counted > 0, counted, 1) as work,
    from iterations
    where not warmup and busy_seconds is not null
    window step as (partition by trial_id, series, iteration)
    -- A short last step may leave a rank with nothing to do.
    qualify count(*) over step > 1 and bool_and(samples is distinct from 0) over step
),

-- A rank's busy time has three parts: its wait for data, what its batches would take a typical rank, and the rest.
-- The typical rank is the lower median, which is a sound one even if half of the ranks are slow.
parts as (
    unpivot (
        select
            * exclude (counted, work),
            work * quantile_disc((busy_seconds - loader) / work, 0.5) over step as batches,
            busy_seconds - loader - batches as device,
        from steps
        window step as (partition by trial_id, series, iteration)
    ) on loader, batches, device into name cause value part_seconds
),

lateness as (
    select *, part_seconds - quantile_disc(part_seconds, 0.5) over step > 0.05 * seconds as is_late
    from parts
    window step as (partition by trial_id, series, iteration, cause)
),

means as (
    select
        trial_id,
        series,
        rank,
        cause,
        count(*) as steps,
        avg(is_late::integer) as late_share,
        avg(seconds) as step_seconds,
        avg(busy_seconds) as busy_seconds,
        avg(part_seconds) as part_seconds,
    from lateness
    group by trial_id, series, rank, cause
    having steps >= 8
),

evidence as (
    select
        *,
        busy_seconds - quantile_disc(busy_seconds, 0.5) over peers as lost_seconds,
        part_seconds - quantile_disc(part_seconds, 0.5) over peers as explained_seconds,
        avg(late_share) over peers as usual_share,
        -- Chernoff's bound on the chance that some rank is late so often, if all are equally likely to be.
        if(
            late_share > usual_share,
            count(*) over peers * exp(-steps * _divergence(late_share, usual_share)),
            1
        ) as chance,
    from means
    window peers as (partition by trial_id, series, cause)
),

-- How much more of its time a rank waited for a core than the typical rank did.
held_up as (
    select
        trial_id,
        rank,
        waiting_share + stolen_share as share,
        share - quantile_disc(share, 0.5) over (partition by trial_id) as held_up_share,
    from machine_speed
),

suspects as (
    select
        run_id,
        case_key,
        series,
        rank,
        node,
        device,
        cause,
        count(*) as repeats,
        avg(lost_seconds) as mean_lost_seconds,
        sum(lost_seconds) / sum(step_seconds) as lost_share,
        avg(explained_seconds) as mean_explained_seconds,
    from evidence
    join (select run_id, trial_id, case_key from trials where status = 'ok') using (trial_id)
    left join (select trial_id, rank, node, device from ranks) using (trial_id, rank)
    left join held_up using (trial_id, rank)
    group by run_id, case_key, series, rank, node, device, cause
    -- Other work on the machine can hold up one CPU rank for a whole trial. Only further repeats tell that from a fault.
    having min(chance) <= 0.025 and min(least(lost_seconds, explained_seconds) / step_seconds)
        >= 0.1 + if(repeats = 1 and device = 'cpu' and cause = 'device', greatest(max(held_up_share), 0), 0)
)

select
    run_id,
    names.* exclude (node, device),
    series,
    rank,
    suspects.node,
    suspects.device,
    arg_max(cause, mean_explained_seconds) as cause,
    max(mean_lost_seconds) as lost_seconds,
    max(lost_share) as lost_share,
    max(repeats) as repeats,
    case_key,
from suspects
join _cases using (run_id, case_key)
group by all
