"""The commands that read mail from files or mailboxes, and the options that they share."""
