-- One row per run and node.
select run_id, node, info::json as info from stored.nodes
