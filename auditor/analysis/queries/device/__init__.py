"""Questions about which GPU a rank's work lands on."""
