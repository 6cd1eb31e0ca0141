"""Where the checkout is, free ports, and waiting."""

import itertools
import os
import socket
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Below the range that the kernel hands to clients, and apart from other test processes.
_PORTS = itertools.cycle(range(11000 + os.getpid() % 40 * 500, 11500 + os.getpid() % 40 * 500))


def free_port():
    for port in _PORTS:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise AssertionError


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, seconds=30):
    """Wait for a true value and return it. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
