"""Gets what a trial reads to its node: files from the flow's machine, and models from the hub."""
