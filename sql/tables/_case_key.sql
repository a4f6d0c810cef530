-- The key of a placed case: its id with its node and device, if it has any. Unlike those, it can be joined on.
-- It is the same in every run. `_core/case_key.py` makes it for trials that are not stored yet.
create macro _case_key(case_id, node, device) as case_id || concat('/', node, '/', device)
