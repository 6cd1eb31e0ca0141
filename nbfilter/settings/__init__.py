"""What the operator configures: the settings, where they come from, and their checks."""
