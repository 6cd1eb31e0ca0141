"""The commands that do what the console does."""
