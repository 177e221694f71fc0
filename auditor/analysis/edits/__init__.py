"""Builds the edits that fixes are made of."""
