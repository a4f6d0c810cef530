"""What goes into a user's own Trainer: `ThroughputCallback` and `PackCollator`."""
