"""What every layer uses: diagnostics, limits, targets, and reading and replacing files."""
