"""Carries finished runs between a results folder and a place that outlives the machine."""
