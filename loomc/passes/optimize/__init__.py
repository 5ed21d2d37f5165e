"""Passes that only make code faster."""
