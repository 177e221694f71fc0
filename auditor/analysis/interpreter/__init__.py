"""Runs a job abstractly, on all of its paths at once, and records its events."""
