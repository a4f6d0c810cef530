-- One row per version of the confidence sequence. A run is judged by the one that decided when it stopped.
-- `c2` is the paper's c², the precision of its prior on the effect. At 0.1 it favours effects of three times the noise.
-- The paper's p-value, one over the e-value, allows for an e-value that stops exactly on its threshold. Whole repeats
-- overshoot it, so the true error is lower. `discount` gives most of that back, and a test checks what is left.
select sequence_version, c2::double as c2, discount::double as discount
from (values (1, 0.5, 1), (2, 0.1, 0.7)) as tunings(sequence_version, c2, discount)
