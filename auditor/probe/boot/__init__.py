"""The folder that goes first on the job's `PYTHONPATH`. Whatever is in it can shadow the job's own modules."""
