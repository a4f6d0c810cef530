-- The logarithm of how many times as long the baseline's work would take on the other run's machine.
-- Only its share on the CPU stretches. Probes of two builds of Python are not comparable.
-- A GPU's trial slows no further than its GPU went idle: the middle one of the two estimates and no change.
create macro _machine_shift(own, base) as [
    if(own.gpu_share is null or base.gpu_share is null, shift, list_median([0, shift, ln(base.gpu_share / own.gpu_share)]))
    for shift in [
        ln(1 - base.host_share
            + base.host_share * own.delay / base.delay * if(own.python = base.python, own.probe_seconds / base.probe_seconds, 1))
    ]
][1]
