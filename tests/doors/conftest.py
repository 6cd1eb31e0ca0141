"""One daemon serves most of these tests. Each gives it the settings that it needs, by a reload."""

import itertools
import signal
from contextlib import closing

import pytest

from tests.support.basics import free_port, until
from tests.support.daemon import Daemon
from tests.support.servers.redis_server import RedisServer
from tests.support.servers.sink import Sink


class Site(Daemon):
    """With the proxy and both doors, and enough lessons to reject."""

    def __init__(self, folder, redis, sink):
        self.redis, self.sink = redis, sink
        self.spamd_port, self.rspamd_port = free_port(), free_port()
        self._reloads = itertools.count()
        super().__init__(
            folder,
            redis=redis.url,
            next_hop=sink.url,
            spamd=f"127.0.0.1:{self.spamd_port}",
            rspamd=f"127.0.0.1:{self.rspamd_port}",
            user_daily_lessons=0,  # so that one test's reports leave the others alone
        )
        self.usual = dict(self.settings)
        self.data_dir.mkdir(mode=0o700, exist_ok=True)
        token = self.data_dir / "report-token"
        token.touch(mode=0o600)
        token.write_text("-as-earlier-releases-might-begin-one\n")

    def use(self, **settings):
        """Go over to the usual settings and these. The banner shows when the worker has."""
        self.settings = self.usual | settings
        name = f"filter{next(self._reloads)}.example.org"
        self.configure(hostname=name)
        self.process.send_signal(signal.SIGHUP)
        until(lambda: name in self._banner())

    def _banner(self):
        with self.connect() as client:
            return client.banner

    def logged(self, kind, **fields):
        """Wait for a line of the log with these fields."""
        return until(lambda: [e for e in self.events(kind) if fields.items() <= e.items()], 10)[-1]


@pytest.fixture(scope="session")
def _site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with (
        closing(RedisServer()) as redis,
        closing(Sink()) as sink,
        closing(Site(folder, redis, sink).start()) as daemon,
    ):
        yield daemon.make_mature()


@pytest.fixture
def site(_site):
    _site.use()
    yield _site
    assert _site.events("bug") + _site.events("library") == []


@pytest.fixture
def young(start):
    """A daemon of the test's own, with both doors and no lessons."""

    def started(**settings):
        ports = {"spamd": free_port(), "rspamd": free_port()}
        daemon = start(**{name: f"127.0.0.1:{port}" for name, port in ports.items()} | settings)
        daemon.spamd_port, daemon.rspamd_port = ports.values()
        return daemon

    return started
