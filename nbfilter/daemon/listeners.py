"""The listening sockets, opened once by the supervisor and inherited by every worker."""

import os
import socket
import stat
from contextlib import suppress
from dataclasses import dataclass

from nbfilter.daemon.systemd import passed_sockets
from nbfilter.errors import SettingsError
from nbfilter.settings.endpoints import Endpoint
from nbfilter.settings.schema import Settings
from nbfilter.settings.serving import check_exposure

BACKLOG = 1024


def _bind_unix(path: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError):
        if stat.S_ISSOCK(os.stat(path).st_mode) and probe.connect_ex(path):
            os.unlink(path)  # left by a daemon that is gone
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o660)
    listener.listen(BACKLOG)
    return listener


def _bind(setting: str, endpoint: Endpoint) -> socket.socket:
    try:
        if endpoint.path:
            return _bind_unix(endpoint.path)
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        return socket.create_server(
            (endpoint.host, endpoint.port),
            family=family,
            backlog=BACKLOG,
            dualstack_ipv6=endpoint.host == "::",
        )
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise SettingsError(f"{setting}: cannot listen on {endpoint}: {cause}") from error


def endpoint_of(listener: socket.socket, protocol: str) -> Endpoint:
    name = listener.getsockname()
    return (
        Endpoint(protocol, *name[:2]) if isinstance(name, tuple) else Endpoint(protocol, path=name)
    )


@dataclass(frozen=True, slots=True)
class Listeners:
    mail: list[socket.socket]
    http: list[socket.socket]

    @classmethod
    def open(cls, settings: Settings) -> "Listeners":
        """Take systemd's sockets, and bind those that it did not pass."""
        passed = passed_sockets()
        for listener in passed["mail"]:
            check_exposure(settings, endpoint_of(listener, settings.listen.protocol))
        return cls(
            passed["mail"] or [_bind("listen", settings.listen)],
            passed["http"] or [_bind("http", settings.http)],
        )

    def close(self) -> None:
        for listener in (*self.mail, *self.http):
            listener.close()
