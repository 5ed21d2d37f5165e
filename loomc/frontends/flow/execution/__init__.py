"""Executes .flow, for the compiler and for `loomc run`, by translating each function to Python when it is first called.

`interpreter` is the way in. `statements` and `expressions` write the Python, with `writer`; `kinds` finds the types
that they can count on, and `shortcuts` has the code that does without a call. `failures` maps an exception back.
"""
