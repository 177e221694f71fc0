"""Which releases of the frameworks a project uses."""
