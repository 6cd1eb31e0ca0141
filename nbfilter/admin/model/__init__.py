"""The model as a whole: reach, train, back up and prune it."""
