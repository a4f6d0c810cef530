-- One row per difference, with Welch's 95% interval and two-sided p-value. One repeat on either side gives neither.
-- For pairs that is the paired t-test, or under `repeats: auto` its sequential form.
create macro _welch(pairs) as table
with errors as (
    select
        *,
        sqrt(variance / repeats + baseline_variance / baseline_repeats) as error,
        variance / repeats / nullif(variance / repeats + baseline_variance / baseline_repeats, 0) as share,
        1 / (share ^ 2 / (repeats - 1) + (1 - share) ^ 2 / (baseline_repeats - 1)) as df,
    from _differences(pairs)
    left join (select run_id, coalesce(sequence_version, 1) as sequence_version from stored.runs) using (run_id)
    left join _sequence_tunings using (sequence_version)
),

-- Both tails of Student's t are the incomplete beta function I(x; df/2, 1/2). Near x = 1 its mirror converges sooner.
arguments as (
    select
        *,
        least(greatest(abs(difference) / error, 1e-100), 1e100) as t,
        _sequence(t, repeats, c2, discount) as sequence,
        t < 1.5 as is_mirrored,
        if(is_mirrored, 0.5, df / 2) as a,
        if(is_mirrored, df / 2, 0.5) as b,
        if(is_mirrored, t ^ 2, df) / (df + t ^ 2) as x,
    from errors
),

tails as (
    select
        *,
        -- Its continued fraction, worked from the last term to the first.
        list_reduce(
            range(40, -1, -1)::double[],
            lambda rest, m: 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
                / (1 + (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)) / rest),
            1::double
        ) as fraction,
        x ^ a * (1 - x) ^ b * exp(lgamma(a + b) - lgamma(a) - lgamma(b)) / a / fraction as beta,
    from arguments
)

select
    * exclude (share, sequence_version, c2, discount, sequence, t, is_mirrored, a, b, x, fraction, beta),
    if(error = 0, 0, error * if(is_sequential, sequence.reach, _student_t(df))) as half_width,
    case
        when error = 0 then (difference = 0)::double
        when half_width is null then null
        when error > 0 and is_sequential then sequence.p_value
        when error > 0 then if(is_mirrored, 1 - beta, beta)
    end as p_value,
from tails
