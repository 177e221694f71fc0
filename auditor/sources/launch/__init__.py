"""The commands that start a job: shell scripts, launchers and SLURM."""
