"""What the history shows: find, explain and mark a message, and sum up the recent ones."""
