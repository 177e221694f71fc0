"""Applies patches to source files."""
