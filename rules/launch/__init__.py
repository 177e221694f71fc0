"""Rules about the command that starts a job: SLURM requests, launchers and their counts."""
