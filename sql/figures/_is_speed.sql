-- Whether a metric is a time or a rate.
create macro _is_speed(metric, unit) as
    regexp_matches(metric, 'seconds?$') or coalesce(split(unit, '/')[-1] in ('s', 'ms', 'us'), false)
