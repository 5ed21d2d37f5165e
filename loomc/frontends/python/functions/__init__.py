"""The functions of `math` and NumPy, the numeric builtins, and `//`, `%` and `**`, each with the host's meaning."""
