"""Functions that are not one op, as kernel code, which the front end translates like a user's helpers.

Their callers have checked the arguments, so they raise nothing. They get scalars, and a float is an f32 or an f64
unless the table says otherwise. None counts on a fused or an unfused multiply-add.
"""
