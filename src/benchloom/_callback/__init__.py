"""`ThroughputCallback`: the measuring of the `train` kind, inside a user's own Trainer."""
