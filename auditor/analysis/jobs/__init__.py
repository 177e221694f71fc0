"""Runs the interpreter on each job, with its launch commands and configs, and on the code that no job reaches."""
