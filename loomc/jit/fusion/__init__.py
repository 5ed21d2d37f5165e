"""Evaluates expressions on device arrays. Each becomes one .flow kernel, which is launched as any other is."""
