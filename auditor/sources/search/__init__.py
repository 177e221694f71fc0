"""Searches a project's text without parsing it."""
