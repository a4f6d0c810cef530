-- The factor that undoes the sampler's slowing: with it, the profile of an iteration is as long as the timed one.
-- Only the slowed seconds shrink, so a wait or a long built-in call keeps its time. No code is slowed beyond 8 times.
create macro _unslowed(profiled, slowed, timed) as
    least(1, greatest(1 / 8, coalesce(1 - (profiled - timed) / nullif(slowed, 0), 1)))
