"""Measure the filter on labelled mail, in memory. The live model is never touched."""
