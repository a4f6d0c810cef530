-- One row per trial and rank of a kind that measures code: how fast its core was, and how long it waited for one.
select * exclude (filename) from stored.machine_speed
