"""Looms, and the mailboxes, stacks and pools that hold them."""
