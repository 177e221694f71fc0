"""Compares the ranks' collectives while a job runs, and tells a hang from an ordinary wait."""

from auditor.dryrun.hangs.trails import blames_a_peer
from auditor.dryrun.hangs.watch import HangWatch

__all__ = ["HangWatch", "blames_a_peer"]
