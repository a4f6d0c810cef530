"""`export --to trl`: a measured case of `train`, as a config and a script for TRL."""
