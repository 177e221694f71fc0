"""Reads a job's configs as the libraries that are given them do."""
