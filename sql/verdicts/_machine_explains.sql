-- Whether the machine's `shift` could have caused a figure's `loss`, give or take its `doubt`. All are logarithms.
-- Real code also loses its caches to a neighbour, so the shift counts for a quarter more. It must cover a third of the
-- loss, or the noise of the probe would be blamed for each narrow verdict.
create macro _machine_explains(shift, loss, doubt) as
    coalesce(1.25 * shift * sign(loss) >= greatest(abs(loss) / 3, abs(loss) - doubt), false)
