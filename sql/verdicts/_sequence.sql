-- Wang and Ramdas's t-test (arXiv 2310.03722), which stays valid however often it is asked as repeats arrive.
-- For `t` from `n` values, it gives the p-value, and the standard errors on each side of a 95% confidence sequence.
-- `_sequence_tunings` has `c2` and `discount`.
create macro _sequence(t, n, c2, discount) as {
    p_value: least(1, discount * exp(ln(1 + n / c2) / 2 + n / 2 * ln(1 - n / (n + c2) * t ^ 2 / (t ^ 2 + n - 1)))),
    reach: sqrt(
        (n - 1) / nullif(greatest(n / (n + c2) / (1 - ((0.05 / discount) ^ 2 * c2 / (n + c2)) ^ (1 / n)) - 1, 0), 0)
    )
}
