"""The ops of each dialect, and a builder for them."""
