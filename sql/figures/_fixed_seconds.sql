-- The part of a step's time that does not depend on its work: the fit's intercept, shrunk as far as it may be noise.
-- Steps of nearly equal work say nothing of it. It counts half where its standard error is half of a step's time.
create macro _fixed_seconds(work, seconds) as
    least(greatest(regr_intercept(seconds, work), 0), avg(seconds)) / (
        1 + 4 * (1 - regr_r2(seconds, work)) / (count(*) - 2)
            * (var_pop(seconds) / avg(seconds) ^ 2) / (var_pop(work) / avg(work) ^ 2)
    )
