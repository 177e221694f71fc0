"""The semantics of Python alone. It names no framework."""
