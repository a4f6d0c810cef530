"""Bounds on a campaign, far above real use, which keep a slip from exhausting the machine."""

FILE_BYTES = 2**20
DEPTH = 50
VALUES = 200_000  # With aliases written out.
TRIALS = 100_000
