"""What a node and its devices say about themselves, at rest and beside a trial."""
