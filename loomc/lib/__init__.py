"""Libraries that are built on the public API."""
