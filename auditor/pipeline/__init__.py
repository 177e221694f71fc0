"""The only place where the stages meet: `scanning.scan`, `dry_running.dryrun` and `gpu_listing.gpus`."""
