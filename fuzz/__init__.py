"""Fuzzes the readers and the interpreter. `make fuzz` runs it; `tests/inputs` runs a seeded part of it."""
