"""Passes that put a function in the form that the others expect: inlined, in SSA form, folded and free of dead code."""
