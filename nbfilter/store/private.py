"""A redis-server of our own, in the data folder, for those who run none.

The server inherits a lock on its folder, so there is never a second one, and the kernel ends
it when its parent dies. Commands hold a shared lock on the data folder while they use it.
"""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nbfilter.children import end_with_parent
from nbfilter.errors import SettingsError, StoreUnavailable

_SOCKET = "redis.sock"
_LOG = "redis.log"
_MAX_SOCKET_PATH_BYTES = 100
_START_SECONDS = 120
_OPTIONS = (
    *("--port", "0", "--unixsocket", _SOCKET, "--unixsocketperm", "600", "--dir", "."),
    *("--appendonly", "yes", "--appendfsync", "always", "--save", "", "--loglevel", "warning"),
)


class PrivateRedis:
    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "redis"
        self._process: subprocess.Popen[bytes] | None = None
        self._as_owner: dict[str, Any] = {}
        try:
            data_dir.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            self._handle = os.open(self._folder, os.O_RDONLY)
            owner = data_dir.stat()
            if os.geteuid() == 0 and owner.st_uid != 0:  # root's files would lock the service out
                self._as_owner = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
                os.chown(self._folder, owner.st_uid, owner.st_gid, follow_symlinks=False)
        except OSError as error:
            hint = "; run this as its owner or as root" * isinstance(error, PermissionError)
            raise SettingsError(
                f"data_dir: cannot use {data_dir}: {error.strerror}{hint}"
            ) from error
        self._socket = str(self._folder / _SOCKET)
        if len(self._socket.encode()) > _MAX_SOCKET_PATH_BYTES:
            self._socket = f"/proc/self/fd/{self._handle}/{_SOCKET}"
        self.url = f"unix://{quote(self._socket)}"

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(self._socket)
                probe.sendall(b"PING\r\n")
                return probe.recv(64).startswith(b"+PONG")
            except OSError:
                return False

    def _spawn(self, lock: int) -> None:
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        if not program:
            raise SettingsError(
                "redis-server is not on PATH: install it (Debian and Ubuntu: apt install "
                "redis-server), or name a running Redis with --redis"
            )
        self._process = subprocess.Popen(
            [program, *_OPTIONS, "--logfile", _LOG],
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            pass_fds=[lock],
            start_new_session=True,  # Ctrl-C must reach us, and Redis only after us
            preexec_fn=end_with_parent,
            **self._as_owner,
        )

    def start_if_absent(self) -> bool:
        """Start a server unless one runs, ours or another process's. True if this started one."""
        if self._process and self._process.poll() is None:
            return False
        try:
            with ExitStack() as cleanup:
                lock = os.open(self._folder, os.O_RDONLY)
                cleanup.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._spawn(lock)
        except BlockingIOError:
            return False
        except OSError as error:
            raise SettingsError(f"cannot start redis-server: {error}") from error
        return True

    def ensure_running(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            self.start_if_absent()
            if self._answers():
                return
            time.sleep(0.02)
            failed = self._process and self._process.poll() is not None
            if failed or time.monotonic() > deadline:
                raise StoreUnavailable(f"redis-server did not start: see {self._folder / _LOG}")

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)
            try:
                self._process.wait(10)
            except subprocess.TimeoutExpired:  # every write is on disk already
                self._process.kill()
                self._process.wait()
        os.close(self._handle)

    @contextmanager
    def borrowed(self) -> Iterator[str]:
        """A server for one command. If it had to be started, it ends with its last user."""
        users = os.open(self._folder.parent, os.O_RDONLY)
        try:
            fcntl.flock(users, fcntl.LOCK_SH)
            self.ensure_running()
            yield self.url
        finally:
            if self._process:
                fcntl.flock(users, fcntl.LOCK_EX)
            self.stop()
            os.close(users)
