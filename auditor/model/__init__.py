"""The values that the stages exchange, and their JSON format."""
