"""The events that the interpreter records, by family."""
