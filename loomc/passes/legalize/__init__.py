"""Passes that make a device and its driver give the results that the IR defines."""
