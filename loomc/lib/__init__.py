"""Libraries of kernels, written on loomc's public API as any other library would be.

They share the two private modules of this folder, which hold to the same rule.
"""
