"""Sessions: many threads share one backend through one dispatcher."""
