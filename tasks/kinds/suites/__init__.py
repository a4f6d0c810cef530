"""The kinds `asv` and `pytest`, which run existing suites."""
