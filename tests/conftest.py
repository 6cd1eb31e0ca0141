import gc
import itertools
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
import trustme
from hypothesis import HealthCheck, settings

from nbfilter.metrics import Metrics
from nbfilter.settings.schema import Settings
from nbfilter.store.store import Store
from tests.support.daemon import Daemon
from tests.support.engine.gate import Engine
from tests.support.servers.redis_server import RedisServer
from tests.support.servers.sink import Sink
from tests.support.warm import kept_warm

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Installing takes minutes, so it goes first. Otherwise it would run alone at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/system/test_setup.py"))


def pytest_collection_finish():
    gc.freeze()  # or every full collection goes through all that the tests have imported


@pytest.fixture(scope="session", autouse=True)
def _warm_interpreter():
    with kept_warm():
        yield


@pytest.fixture
def keep():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def redis(keep):
    return keep(RedisServer("appendonly yes", "appendfsync no"))


@pytest.fixture
def sink(keep):
    return keep(Sink())


@pytest.fixture
def start(tmp_path, keep, redis, sink):
    """Starts a daemon on `redis` in front of `sink`. A bug in its log fails the test."""
    daemons, numbers = [], itertools.count()

    def started(**overrides):
        given = {"redis": redis.url, "next_hop": sink.url} | overrides
        daemons.append(Daemon(tmp_path / f"daemon{next(numbers)}", **given))
        return keep(daemons[-1]).start()

    yield started
    for daemon in daemons:
        assert daemon.events("bug") + daemon.events("library") == []
        assert "Traceback" not in daemon.log_file.read_text()


@pytest.fixture
def daemon(start):
    return start()


@pytest.fixture
async def store(redis):
    opened = Store.at(redis.url)
    await opened.open()
    yield opened
    await opened.close()


@pytest.fixture
def services_with(store):
    """The engine in this process, with the given settings."""

    def made(**overrides):
        chosen = replace(Settings(), **overrides)
        return Engine(store, lambda: chosen, Metrics())

    return made


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()
