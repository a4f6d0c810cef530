-- The Kullback-Leibler divergence of a share that was seen from a lower one that was expected.
create macro _divergence(seen, expected) as
    seen * ln(seen / expected) + if(seen < 1, (1 - seen) * ln((1 - seen) / (1 - expected)), 0)
