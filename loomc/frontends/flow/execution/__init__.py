"""Executes .flow, for the compiler and for `loomc run`, by translating each function to Python when it is first called.

`interpreter` is the way in, and `machine` has the program's state. `statements` and `expressions` write the Python with
`writer`, from the types that `kinds` infers and the fast paths of `shortcuts`. `failures` maps an exception back.
"""
