"""Errors that are the user's to fix."""


class UsageError(Exception):
    """Wrong usage or unusable input. The command prints the message and exits with status 2."""
