"""The files of asv and pytest-benchmark: their results, and the suites themselves."""

CAMPAIGN = "benchmarks"  # Imported results and the campaign that `init` writes share this name, and so one history.
