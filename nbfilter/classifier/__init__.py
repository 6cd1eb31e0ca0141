"""Counts, lessons, scores and verdicts. Nothing here does I/O."""
