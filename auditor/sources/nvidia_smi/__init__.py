"""Saved `nvidia-smi` output."""
