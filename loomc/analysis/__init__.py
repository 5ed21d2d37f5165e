"""Facts about a function that several passes ask for. Nothing here changes the IR."""
