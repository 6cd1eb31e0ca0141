"""`retract`: take a wave back out of users' mailboxes, and put it back again."""
