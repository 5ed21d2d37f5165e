"""Takes source to a binary: options, the passes in order, and the back end."""
