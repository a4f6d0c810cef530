"""The `train` kind: optimizer steps of a causal language model on packed data."""
