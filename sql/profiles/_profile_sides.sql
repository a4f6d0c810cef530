-- One row per side of each pair of profiles that `explain` has asked about. A single case is a pair with no baseline.
-- `timed_run_id` differs from `run_id` where the profiles were taken after the run, in trials of their own.
select unnest(side) from unnest(getvariable('profile_sides')::struct(
    pair integer,
    is_baseline boolean,
    is_paired boolean,
    run_id varchar,
    timed_run_id varchar,
    case_key varchar,
    series varchar
)[]) as sides(side)
