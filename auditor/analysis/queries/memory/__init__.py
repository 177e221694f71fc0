"""Questions about what a job keeps in memory."""
