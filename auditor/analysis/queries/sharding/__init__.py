"""Questions about wrappers, ZeRO-3 and gradient checkpointing."""
