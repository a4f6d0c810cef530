-- One row per reading of a server's own gauge or counter during a measured load, on the clock of `requests`.
select * exclude (filename, rank) from stored.server_metrics
