"""Interprets a job abstractly and produces its timeline."""
