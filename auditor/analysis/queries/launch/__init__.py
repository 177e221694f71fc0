"""Questions about the commands that start a job."""
