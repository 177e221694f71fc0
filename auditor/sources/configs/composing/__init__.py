"""Puts one config together from several files and a command line, as Hydra and jsonargparse do."""
