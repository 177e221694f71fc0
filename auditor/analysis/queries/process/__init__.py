"""Questions about whether ranks and workers act as they should together."""
