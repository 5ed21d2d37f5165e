"""Front ends: each turns a language into the IR, through the builder in `typed`."""
