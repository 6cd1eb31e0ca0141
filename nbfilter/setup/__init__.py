"""Connecting this machine's Postfix and Dovecot to nbfilter, and undoing that."""
