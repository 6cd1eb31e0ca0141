"""Talk to one Redis, a Sentinel group or a Cluster. Every wait is bounded.

Raises StoreUnavailable, whose text holds no password.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlencode

import hiredis
from redis import exceptions
from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.cluster import LoadBalancingStrategy

from nbfilter.errors import SettingsError, StoreUnavailable
from nbfilter.store import pace
from nbfilter.store.errors import Full, Held, Loading, OlderFormat, Refused, StaleKey
from nbfilter.store.redis.scripts import LEASE, Script
from nbfilter.store.timeout import StallProofTimeout

TIMEOUT_SECONDS = 2.0
_NODE_SECONDS = 0.5
"""To connect to one node of a group, or to ask one Sentinel, before the next is tried."""
_STALL_SECONDS = _NODE_SECONDS / 2
"""A stall of ours that may have set off one of the library's own timers."""
_BUSY_LOOK_SECONDS = 0.1
_BLOCK_MILLISECONDS = 500
"""Well below the timeouts, which a blocked read must not set off."""
_KEYS_A_SCAN = 1000
_MAX_CONNECTIONS = 64
_GROUP_URL = re.compile(
    r"(rediss?)\+(sentinel|cluster)://(.*@)?([^/?]+)(?:/([^/?]*)(/\d+)?)?(?:\?(.*))?", re.I
)
_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_READING_COMMANDS = re.compile(
    r"PING|INFO|SCAN|EXISTS|TYPE|P?TTL|M?GET|STRLEN|L(INDEX|LEN|RANGE)|X(LEN|RANGE|REVRANGE)"
    r"|H(M?GET|GETALL|EXISTS|KEYS|VALS|LEN|STRLEN|SCAN|RANDFIELD)|S(CARD|ISMEMBER|MEMBERS)"
    r"|Z(CARD|COUNT|RANGE|M?SCORE|SCAN)"
)
_NOT_THE_PRIMARY = (exceptions.ReadOnlyError, exceptions.MasterDownError)


def _nodes(text: str, default_port: int) -> list[tuple[str, int]]:
    parsed = [parse_url(f"redis://{node}") for node in text.split(",")]
    return [(node["host"], node.get("port", default_port)) for node in parsed]


def _connect(url: str, replicas: bool) -> tuple[Any, Any]:
    """Clients for the primary and, if wanted, for replicas."""
    # One immediate retry replaces a connection that died while idle. Commits are safe to repeat.
    retry = Retry(NoBackoff(), 1, supported_errors=(exceptions.ConnectionError,))
    options: dict[str, Any] = {"protocol": 2, "socket_timeout": None, "retry": retry}
    group = _GROUP_URL.fullmatch(url)
    if not group:
        if replicas:
            raise SettingsError("score_from_replicas needs a Sentinel or Cluster URL in redis")
        client: Any = Redis.from_url(url, **options)
        client.connection_pool.make_connection()  # rejects an unknown option now
        return client, None
    scheme, kind, login, nodes, service, database, query = group.groups("")
    parameters = dict(parse_qsl(query))
    sentinel_login = {n: parameters.pop(f"sentinel_{n}", None) for n in ("username", "password")}
    options |= parse_url(f"{scheme}://{login}node{database}?{urlencode(parameters)}")
    del options["host"]
    options["ssl"] = options.pop("connection_class", None) is not None
    options["socket_connect_timeout"] = _NODE_SECONDS
    if kind.lower() == "cluster":
        # Only a timeout of its own makes the client look for a new primary.
        options["socket_timeout"] = TIMEOUT_SECONDS * 0.75
        options["require_full_coverage"] = False

        def cluster(**more: Any) -> RedisCluster:
            seeds = [ClusterNode(*node) for node in _nodes(nodes, 6379)]
            return RedisCluster(startup_nodes=seeds, **options, **more)

        spread = LoadBalancingStrategy.ROUND_ROBIN_REPLICAS
        return cluster(), cluster(load_balancing_strategy=spread) if replicas else None
    if not service:
        raise SettingsError("redis: a Sentinel URL ends in /SERVICE, the name that Sentinel uses")
    asking = {name: value for name, value in options.items() if name != "db"}
    asking |= {**sentinel_login, "socket_timeout": _NODE_SECONDS}
    sentinel: Any = Sentinel(_nodes(nodes, 26379), sentinel_kwargs=asking, **options)
    return sentinel.master_for(service), sentinel.slave_for(service) if replicas else None


async def _exchange(pool: Any, command: tuple[Any, ...]) -> Any:
    """The library's own way encodes each argument in Python, and a verdict has dozens."""
    connection = await pool.get_connection()

    async def attempt() -> Any:
        await connection.send_packed_command(hiredis.pack_command(command))
        return await connection.read_response()

    try:
        return await connection.retry.call_with_retry(attempt, lambda _: connection.disconnect())
    finally:
        await pool.release(connection)


def _is_only_slow(error: Exception) -> bool:
    """One of the library's own timers ran out, or somebody's script is taking seconds."""
    return isinstance(error, exceptions.TimeoutError) or str(error).startswith("BUSY ")


def _explain(error: Exception) -> StoreUnavailable:
    text = str(error)
    if isinstance(error, TimeoutError | exceptions.TimeoutError):
        return StoreUnavailable(f"Redis did not answer in {pace.patience(TIMEOUT_SECONDS):g} s")
    if isinstance(error, exceptions.OutOfMemoryError):
        return Full("Redis is out of memory: raise its maxmemory or run nbfilter prune")
    if isinstance(error, exceptions.BusyLoadingError):
        return Loading()
    if isinstance(error, exceptions.ResponseError) and "STALEKEY" in text:
        return StaleKey("the model was replaced meanwhile")
    if isinstance(error, exceptions.ResponseError) and "HELD" in text:
        return Held("an export is in progress")
    if isinstance(error, exceptions.ResponseError | exceptions.AuthenticationError):
        return Refused(f"Redis refused: {text[:200]}")
    # Sentinel's errors quote connection settings.
    return StoreUnavailable(f"Redis is unreachable: {text.partition(' : ')[0][:200]}")


class Client:
    def __init__(self, url: str, replicas: bool = False) -> None:
        try:
            self._primary, self._replicas = _connect(url, replicas)
        except (ValueError, TypeError, KeyError, exceptions.RedisClusterException) as error:
            raise SettingsError(
                "redis: not a valid URL. It starts with redis://, rediss://, unix://, "
                "redis+sentinel:// or redis+cluster://, and a password in it is percent-encoded"
            ) from error
        self.is_cluster = isinstance(self._primary, RedisCluster)
        self._turns = asyncio.Semaphore(_MAX_CONNECTIONS)
        self.refuses_changes = False
        """Whether whatever is not known to leave the store as it is raises OlderFormat."""

    async def _execute(self, client: Any, *command: Any, **options: Any) -> Any:
        """After a failover, the address in the URL may lead to another server than it did."""
        try:
            if command[0] == "EVALSHA" and not self.is_cluster:
                return await _exchange(client.connection_pool, command)
            return await client.execute_command(*command, **options)
        except _NOT_THE_PRIMARY:
            if self.is_cluster:  # its nodes redirect us
                raise
        await client.connection_pool.update_active_connections_for_reconnect()
        await client.connection_pool.disconnect(inuse_connections=False)
        return await client.execute_command(*command, **options)

    async def _ask(self, client: Any, *command: Any, **options: Any) -> Any:
        try:
            async with StallProofTimeout(pace.patience(TIMEOUT_SECONDS)) as timeout, self._turns:
                while True:
                    stalled_before = timeout.stalled_seconds
                    try:
                        return await self._execute(client, *command, **options)
                    except _FAILURES as error:
                        we_stalled = timeout.stalled_seconds - stalled_before >= _STALL_SECONDS
                        if pace.of_bulk_work() and _is_only_slow(error):
                            await asyncio.sleep(_BUSY_LOOK_SECONDS)
                        elif isinstance(error, exceptions.ResponseError) or not we_stalled:
                            raise
        except exceptions.NoScriptError:
            raise
        except _FAILURES as error:
            raise _explain(error) from error

    async def _send(self, client: Any, *command: Any, **options: Any) -> Any:
        ask, bulk = partial(self._ask, client, *command, **options), pace.of_bulk_work()
        return await (bulk.after_rest(ask) if bulk else ask())

    async def call(self, *command: Any, **options: Any) -> Any:
        if self.refuses_changes and not _READING_COMMANDS.fullmatch(command[0]):
            raise OlderFormat
        return await self._send(self._primary, *command, **options)

    async def _evaluate(self, client: Any, suffix: str, script: Script, *arguments: Any) -> Any:
        try:
            return await self._send(client, f"EVALSHA{suffix}", script.sha, *arguments)
        except exceptions.NoScriptError:
            return await self._send(client, f"EVAL{suffix}", script.source, *arguments)

    async def run(
        self, script: Script, keys: Sequence[str], *arguments: Any, leaves_no_trace: bool = False
    ) -> Any:
        if self.refuses_changes and not (script.only_reads or leaves_no_trace):
            raise OlderFormat
        return await self._evaluate(self._primary, "", script, len(keys), *keys, *arguments)

    async def run_anywhere(self, script: Script, keys: Sequence[str], *arguments: Any) -> Any:
        """Run a script that only reads: on a replica, if they are in use and one can."""
        if self._replicas:
            try:
                async with StallProofTimeout(TIMEOUT_SECONDS / 2):
                    return await self._evaluate(
                        self._replicas, "_RO", script, len(keys), *keys, *arguments
                    )
            except (StoreUnavailable, TimeoutError):
                pass
        return await self.run(script, keys, *arguments)

    async def lease(self, key: str, seconds: int, *condition: str) -> bool:
        """Set a key that expires, and say whether it was set."""
        return bool(await self.run(LEASE, [key], seconds, *condition, leaves_no_trace=True))

    async def end_lease(self, key: str) -> None:
        await self._send(self._primary, "UNLINK", key)

    async def _each_primary(self) -> list[dict[str, Any]]:
        """For each primary, the options that send a command to it."""
        if not self.is_cluster:
            return [{}]
        await self.call("PING", target_nodes=RedisCluster.RANDOM)
        return [{"target_nodes": node} for node in self._primary.get_primaries()]

    async def servers(self) -> list[dict[str, Any]]:
        """INFO of each primary."""
        return [await self.call("INFO", **primary) for primary in await self._each_primary()]

    async def scan(self, pattern: str) -> AsyncIterator[list[bytes]]:
        """The names of the keys that match, a page at a time. A page may be empty."""
        for primary in await self._each_primary():
            cursor = None
            while cursor != 0:
                cursor, names = await self.call(
                    "SCAN", cursor or 0, "MATCH", pattern, "COUNT", _KEYS_A_SCAN, **primary
                )
                if self.is_cluster:  # it gives a cursor for each node that was asked
                    (cursor,) = cursor.values()
                yield names

    async def hash_pages(self, key: str, fields: int) -> AsyncIterator[dict[bytes, bytes]]:
        """All of a hash, about so many fields at a time. A field may come twice."""
        cursor = None
        while cursor != 0:
            cursor, page = await self.call("HSCAN", key, cursor or 0, "COUNT", fields)
            if page:
                yield page

    async def entries_after(self, stream: str, last: bytes) -> list[Any]:
        """Wait for a stream to grow. After a short while, give up and return none.

        Redis does nothing for us meanwhile, so this takes no turn, and bulk work owes it no rest.
        """
        command = "XREAD", "BLOCK", _BLOCK_MILLISECONDS, "STREAMS", stream, last
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                found = await self._execute(self._primary, *command)
        except _FAILURES as error:
            raise _explain(error) from error
        return [entry for _, entries in found or () for entry in entries]

    async def close(self) -> None:
        for client in filter(None, (self._primary, self._replicas)):
            await client.aclose()
