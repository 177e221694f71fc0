"""Rules on which GPU a rank uses."""
