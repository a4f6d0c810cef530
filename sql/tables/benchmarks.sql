-- One row per trial and benchmark of an existing suite: whether it gave a figure, and if not, why.
select * exclude (filename) from stored.benchmarks
