"""Runs inside the audited job and records what it does."""
