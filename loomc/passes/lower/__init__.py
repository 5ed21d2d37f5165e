"""Passes that replace ops by simpler ones."""
