"""Records what the ranks say to each other, and where they wait."""
