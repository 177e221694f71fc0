"""Measures what the job holds in host and GPU memory, and why."""
