"""Rules on sharding and memory-saving strategies."""
