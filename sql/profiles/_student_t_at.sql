-- The t that Student's distribution passes, on either side, with a chance of `p` up to 0.05. It is Hill's approximation.
-- That needs 2 degrees of freedom. With fewer, this gives the wider bound for 1.
create macro _student_t_at(p, df) as (
    select if(df < 2, 1 / tan(p * pi() / 2), sqrt(n * if(y > 0.05 + a, near, far))) from (
        select
            greatest(df, 2) as n,
            1 / (n - 0.5) as a,
            48 / a ^ 2 as b,
            ((20700 * a / b - 98) * a - 16) * a + 96.36 as c,
            ((94.5 / (b + c) - 3) / b + 1) * sqrt(a * pi() / 2) * n as d,
            (d * p) ^ (2 / n) as y,
            -- Far out in the tail, a series in y.
            ((1 / (((n + 6) / (n * y) - 0.089 * d - 0.822) * (n + 2) * 3) + 0.5 / (n + 4)) * y - 1) * (n + 1) / (n + 2)
                + 1 / y as far,
            -- Otherwise, an expansion about the normal's quantile z, which is Hastings's.
            sqrt(-2 * ln(p / 2)) as s,
            (2.515517 + 0.802853 * s + 0.010328 * s ^ 2) / (1 + 1.432788 * s + 0.189269 * s ^ 2 + 0.001308 * s ^ 3) - s as z,
            (((0.05 * d * z - 5) * z - 7) * z - 2) * z + b + c + if(n < 5, 0.3 * (n - 4.5) * (z + 0.6), 0) as e,
            z * (((((0.4 * z ^ 2 + 6.3) * z ^ 2 + 36) * z ^ 2 + 94.5) / e - z ^ 2 - 3) / b + 1) as w,
            exp(least(a * w ^ 2, 700)) - 1 as near,
    )
)
