"""The microbenchmarks, a file per kind. Checking a campaign imports those, so they import torch only when run."""
