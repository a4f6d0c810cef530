"""Finds out where an iteration spends its time."""
