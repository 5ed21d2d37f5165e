"""Analyses and rewrites that several passes share."""
