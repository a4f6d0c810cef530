-- A value, or NULL if it is infinite or no number.
create macro _finite(value) as if(isfinite(value), value, null)
