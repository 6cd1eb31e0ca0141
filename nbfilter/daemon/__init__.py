"""The running daemon: a supervisor, and workers that share its listening sockets."""
