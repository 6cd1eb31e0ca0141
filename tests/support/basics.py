"""Where the checkout is, free ports, and waiting."""

import functools
import itertools
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]

_PORTS_A_PROCESS = 500
_PORT_RANGE = range(11000, 31000)  # below the range that the kernel hands to clients
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.005, 0.04


@functools.cache
def _own_ports():
    """A block that no other test process has. An abstract socket holds it until this one ends."""
    for first in _PORT_RANGE[::_PORTS_A_PROCESS]:
        lock = socket.socket(socket.AF_UNIX)
        try:
            lock.bind(f"\0nbfilter-test-ports-{first}")
        except OSError:
            lock.close()
            continue
        lock.detach()
        return itertools.cycle(range(first, first + _PORTS_A_PROCESS))
    raise AssertionError("every block of ports is taken")


def free_port():
    for port in _own_ports():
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


def until(condition, seconds=60):
    """Wait for a true value and return it. The limit only ends a test that has failed."""
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    return value


def name_of(process):
    """None if it has just ended."""
    with suppress(psutil.NoSuchProcess):
        return process.name()
    return None


def stall(seconds):
    """Do nothing, where that is the very fault under test. Never use it to wait for something."""
    time.sleep(seconds)


def hang_up(connection):
    """Leave, and wait until the other end has noticed."""
    connection.shutdown(socket.SHUT_WR)
    wait_for_hang_up(connection)


def wait_for_hang_up(connection):
    with suppress(ConnectionResetError):
        while connection.recv(4096):
            pass
