"""Rules on processes, launching and hangs."""
