"""The Python front end: each file is parsed and lowered once."""
