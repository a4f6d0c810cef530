"""Files that are copied into an export as they are. Benchloom never imports them, nor they Benchloom."""
