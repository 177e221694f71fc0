"""Questions about whether a fix is safe: what else uses the value, and which other paths get to the line."""
