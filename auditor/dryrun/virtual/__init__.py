"""Virtual GPUs, as the supervisor sees them."""

from auditor.dryrun.virtual.recording import virtual_recording

__all__ = ["virtual_recording"]
