"""The page of all runs, which `benchloom report --all` writes."""
