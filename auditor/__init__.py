"""Finds the memory and process mistakes that cost PyTorch training jobs GPU-days."""

__version__ = "0.1.0"
