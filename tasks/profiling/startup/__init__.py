"""A folder for the PYTHONPATH of a profiled program."""
