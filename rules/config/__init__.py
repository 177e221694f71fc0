"""Config files."""
