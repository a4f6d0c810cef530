-- One row per run: which other runs of its campaign it continues. A `track` is a branch, and NULL for the main one.
select
    run_id,
    -- An imported run, or one from outside a repository, may name no branch.
    if(git_branch in ('main', 'master', 'trunk'), null, git_branch) as track,
    (tags ->> 'imported_from') is not null as is_imported,  -- Another tool measures in another way.
    against is not null as compares_revisions,  -- With `--against` or `bisect`, a case is not of its run's commit.
from runs
