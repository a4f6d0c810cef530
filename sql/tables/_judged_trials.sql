-- One row per trial that a device answers for: each last attempt, and any that computed a wrong result.
-- A retry makes up for a lost node or a stop. It does not clear hardware that was once wrong.
select * from trials
-- Nor is a damaged results file any fault of the hardware.
where trial_id in (select trial_id from _last_trials where status != 'damaged') or 'wrong-result' in flags
