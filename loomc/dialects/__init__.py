"""The IR: its types, its ops, their textual form and their verifier."""
