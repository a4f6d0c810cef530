-- One row per trial, rank, series and call path of a profile, with its own time in one iteration.
select * exclude (filename) from stored.call_paths
