"""The Prefect flow, and how it takes its trials through Ray: dependencies and scheduling, nothing else."""
