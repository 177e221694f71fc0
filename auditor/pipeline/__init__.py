"""The Python API, and the only place where the stages meet."""
