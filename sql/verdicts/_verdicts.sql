-- One row per pair, series and metric, with its verdict. `pairs` names a table that has the columns of `_pairs`.
-- `verdict` is the final word: no reader corrects it further.
create macro _verdicts(pairs) as table
with bounds as (
    select
        * exclude (runs_margin),
        coalesce(getvariable('margin'), runs_margin, 0.02)::double as margin,
        -- The differences that count as no change.
        if(on_logs, ln(1 - margin), -margin * abs(baseline_value)) as lowest,
        if(on_logs, ln(1 + margin), margin * abs(baseline_value)) as highest,
        difference not between lowest and highest as is_beyond,
        not by_product and better is not null and half_width is not null and changes is null as is_judged,
        -- A figure that never varies raises no false alarm, so it does not count against the others.
        is_judged and error > 0 as is_tested,
    from _welch(pairs)
    left join (select run_id, margin as runs_margin from runs) using (run_id)
),

-- Holm's correction, over the tested figures of one run. Any other figure must clear the bar that a tested one with its
-- p-value would. So a by-product that restates a speed gets that speed's verdict.
ranked as (
    select
        *,
        greatest(1, count(*) filter (is_tested) over (partition by run_id order by p_value desc)) as comparisons,
        p_value * comparisons as scaled_p_value,
    from bounds
),

corrected as (
    select
        *,
        max(scaled_p_value) filter (is_tested) over (partition by run_id order by p_value) as surer_p_value,
        if(p_value is null or changes is not null, null, least(1, greatest(scaled_p_value, surer_p_value)))
            as corrected_p_value,
    from ranked
),

judged as (
    select
        *,
        case
            when changes is not null then 'incomparable'
            when half_width is null then null
            when difference - half_width >= lowest and difference + half_width <= highest then 'same'
            -- A sure change that may yet prove to be inside the margin is no verdict either.
            when abs(difference) <= half_width or corrected_p_value > 0.05 or not is_beyond then 'inconclusive'
            when better is null then null
            when (difference > 0) = (better = 'higher') then 'faster'
            else 'slower'
        end as measured_verdict,
        if(better = 'higher', -difference, difference) as loss,
        coalesce(on_logs and better is not null and case measured_verdict
            -- A machine that became clearly faster can hide a slowdown.
            when 'same' then machine_shift < -0.1
            when 'incomparable' then false
            else _machine_explains(machine_shift, loss, greatest(highest, half_width))
                and (measured_verdict != 'inconclusive' or abs(machine_shift) > 0.1)
                or (machine_shift is not null and if(loss > 0, held_up.own, held_up.base))
        end, false) as machine_explains,
        if(machine_explains, 'inconclusive', measured_verdict) as verdict,
        -- The interval must shrink until it is clear of no change, or inside the margin. With 2.8 standard errors of
        -- room it is, four times in five. A confidence sequence is wider, and takes 4.
        if(is_beyond, abs(difference), greatest(least(highest - difference, difference - lowest), highest / 2)) as room,
        -- A change must also survive the correction, whose cost in repeats grows with the logarithm of the comparisons.
        if(is_beyond, ln(comparisons), 0) as cost,
        ceil((variance + baseline_variance) * (if(is_sequential, 4, 2.8) ^ 2 + 2.5 * cost) / room ^ 2 + cost) as enough,
    from corrected
)

select
    judged.run_id,
    unnest(own.names),
    series,
    metric,
    unit,
    better,
    baseline_run_id,
    base.case_id as baseline_case_id,
    base.params as baseline_params,
    baseline_value,
    value,
    case
        when saw_different_samples then null
        when value = baseline_value then 1
        when value >= 0 and baseline_value > 0 then value / baseline_value
    end as ratio,
    if(on_logs or half_width = 0, ratio * exp(-half_width), null) as ci_low,
    if(on_logs or half_width = 0, ratio * exp(half_width), null) as ci_high,
    verdict,
    coalesce(verdict = 'slower' and is_judged, false) as regression,
    by_product,
    p_value,
    corrected_p_value,
    baseline_repeats,
    repeats,
    if(verdict = 'inconclusive' and not machine_explains, try_cast(greatest(enough, least(repeats, baseline_repeats)) + 1 as bigint), null)
        as repeats_needed,
    changes,
    saw_different_samples,
    judged.case_key,
    is_sequential,
    is_speed,
    exp(machine_shift) as machine_ratio,
    machine_explains,
    is_extra,
from judged
join _cases as own using (run_id, case_key)
join _cases as base on (base.run_id, base.case_key) = (baseline_run_id, judged.baseline_key)
