"""`hintmix doctor`: checks of a node's driver, libraries and engines."""
