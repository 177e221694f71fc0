"""Makes each process start as the dry run wants it to."""
