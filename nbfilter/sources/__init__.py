"""Where mail to learn from is found: files, mailboxes, index files and IMAP folders."""
