-- One row per run.
select * exclude (sequence_version, filename) replace (tags::json as tags) from stored.runs
