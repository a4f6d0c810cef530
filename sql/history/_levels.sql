-- One row per row of `figures`, which names a table with the columns of `summary`: whether it opens a new level.
-- A `line` has one figure's values from the runs that can be compared with each other.
create macro _levels(figures) as table
with points as (
    select
        figure.*,
        campaign,
        started_at,
        git_commit,
        git_branch,
        track,
        is_imported,
        compares_revisions,
        hardware,
        machine,
        _benchmarks.version as benchmark_version,
        dense_rank() over (
            order by campaign, case_key, series, metric, track, hardware, is_imported, against, benchmark_version
        ) as line,
    from query_table(figures) as figure
    join runs using (run_id)
    join _tracks using (run_id)
    left join _hardware using (run_id, case_key)
    left join _machines using (run_id, case_key)
    left join _benchmarks using (run_id, case_key, series)
    where abs(value) < 1e150  -- Squaring more would overflow.
),

-- Noise grows with a figure, so it is steady on logs.
scaled as (
    select
        *,
        min(value) over (partition by line) > 0 as on_logs,
        if(on_logs, ln(value), value) as level,
        if(on_logs, standard_error / value, standard_error) as error,
    from points
),

moves as (
    select
        *,
        lag(run_id) over runs as previous_run_id,
        lag(level) over runs as last_level,
        lag(machine) over runs as last_machine,
    from scaled
    window runs as (partition by line order by started_at, run_id)
),

-- How much slower the machine has become since the line's first run.
machines as (
    select
        *,
        sum(coalesce(_machine_shift(machine, last_machine), 0)) over (partition by line order by started_at, run_id)
            as machine_level,
    from moves
),

windows as (
    select
        *,
        median(level) over earlier as before,
        count(*) over earlier as runs_before,
        median(level) over onward as after,
        count(*) over onward as runs_after,
        if(after > before, min(level) over onward - before, before - max(level) over onward) as least_shift,
        -- Nights differ by more than their repeats show. The median move measures that, and ignores the few steps.
        median(abs(level - last_level)) over nearby as median_move,
        count(last_level) over nearby as moves_seen,
        sqrt(avg(error ^ 2) over nearby) as mean_error,
        sum(repeats - 1) over nearby as df,
        median(machine_level) over onward - median(machine_level) over earlier as machine_shift,
    from machines
    window
        earlier as (partition by line order by started_at, run_id rows between 5 preceding and 1 preceding),
        onward as (partition by line order by started_at, run_id rows between current row and 2 following),
        nearby as (partition by line order by started_at, run_id rows between 40 preceding and 40 following)
),

shifts as (
    select
        *,
        after - before as shift,
        -- Each estimate is widened for how little it rests on.
        greatest(mean_error * (1 + 4 / df), if(moves_seen >= 5, 1.05 * median_move * (1 + 3 / moves_seen), null)) as noise,
        4.5 * noise * sqrt(1 / runs_before + 1 / runs_after) as doubt,
        coalesce(getvariable('margin'), 0.02) as margin,
        coalesce(
            not compares_revisions
            and abs(shift) > doubt
            and if(on_logs, abs(exp(shift) - 1), abs(shift / before)) > margin
            and not (on_logs and _is_speed(metric, unit)
                and (_machine_explains(machine_shift, if(better = 'higher', -shift, shift), greatest(margin, doubt))
                    or if((better = 'higher') = (shift < 0), machine.is_held_up, last_machine.is_held_up) is true))
            -- These runs are all nearer the new level, and the one before them is nearer the old.
            and least_shift > abs(shift) / 2
            and abs(last_level - before) < abs(last_level - after),
            false
        ) as stepped,
    from windows
)

select
    *,
    runs_before > 0 and noise is not null as is_judged,
    if(stepped and on_logs, exp(shift), null) as step_ratio,
    if(on_logs, exp(before), before) as old_level,
    if(on_logs, exp(after), after) as new_level,
from shifts
