"""The commands that set up, run, check and back up an installation."""
