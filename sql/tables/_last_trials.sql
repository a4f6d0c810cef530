-- One row per case, repeat and placement of a run: its last attempt, which says whether it passed.
select * from trials
qualify row_number() over (partition by run_id, case_key, repeat order by attempt desc, started_at desc) = 1
