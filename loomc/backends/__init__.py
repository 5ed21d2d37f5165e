"""Back ends: what a compiled module becomes."""
