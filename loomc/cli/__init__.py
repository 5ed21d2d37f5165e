"""The `loomc` and `loomc-opt` commands, a file for each subcommand."""
