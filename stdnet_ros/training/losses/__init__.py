"""The losses of each model family."""
