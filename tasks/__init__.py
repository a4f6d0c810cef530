"""What runs on a worker: the kinds of benchmark, and the machinery around one rank of a trial."""
