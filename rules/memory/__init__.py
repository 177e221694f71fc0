"""Rules on memory that grows from step to step."""
