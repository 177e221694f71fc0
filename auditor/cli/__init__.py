"""The `audit` command: one module per subcommand."""
