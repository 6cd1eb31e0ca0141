"""Keyed hashes of whom each user wrote to, and of their Message-IDs. Raises StoreUnavailable."""

import hashlib
from collections.abc import Mapping

from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client
from nbfilter.store.redis.scripts import for_lua

MOST_HASHES, MOST_DOMAINS = 2000, 250
"""For one user. The oldest go first. Domains are kept apart, so that they push out no address."""
SYNCED = b"synced"
"""Stands among the domains, with the time of the newest sent message that `sync` has read.

Release 1.1 had it among the hashes and kept no domains, so `sync` reads those messages once more.
"""

_HASH_BYTES = 8
_TRAIT_BYTES = 5
"""Among the traits of MOST_DOMAINS, one sender in a million finds one by chance."""


def hash_of_address(address: str, hash_key: bytes) -> bytes:
    data = address.encode()
    return hashlib.blake2b(data, key=hash_key, person=b"to", digest_size=_HASH_BYTES).digest()


def hash_of_id(message_id: bytes, hash_key: bytes) -> bytes:
    return hashlib.blake2b(message_id, key=hash_key, person=b"id", digest_size=_HASH_BYTES).digest()


def hash_of_trait(trait: str, hash_key: bytes) -> bytes:
    data = trait.encode(errors="replace")
    return hashlib.blake2b(data, key=hash_key, person=b"trait", digest_size=_TRAIT_BYTES).digest()


def keys_of(model: str) -> tuple[str, str]:
    return keys.correspondents(model), keys.correspondents_domains(model)


class Correspondents:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def add(
        self,
        model: str,
        hashes: Mapping[bytes, int],
        domains: Mapping[bytes, int],
        since: int,
        lifetime: int,
    ) -> None:
        """Each keeps its latest time. Those from before `since` go.

        A domain is the hashes of its traits, one after another.
        """
        limits = MOST_HASHES, MOST_DOMAINS
        for key, times, most in zip(keys_of(model), (hashes, domains), limits, strict=True):
            entries = [[time, digest] for digest, time in times.items()]
            batch = for_lua([entries, since, most, lifetime])
            await self._client.run(scripts.CORRESPOND, [key], batch)

    async def remove_since(self, model: str, since: float) -> None:
        for key in keys_of(model):
            await self._client.call("ZREMRANGEBYSCORE", key, since, "+inf")

    async def synced_until(self, model: str) -> float:
        key = keys.correspondents_domains(model)
        return float(await self._client.call("ZSCORE", key, SYNCED) or 0)

    async def move(self, old_model: str, model: str) -> None:
        """Add one model's correspondents to another's, and delete the first's."""
        for old, new in zip(keys_of(old_model), keys_of(model), strict=True):
            if (lifetime := await self._client.call("TTL", old)) > 0:
                lifetime = max(lifetime, await self._client.call("TTL", new))
                await self._client.call("ZUNIONSTORE", new, 2, old, new, "AGGREGATE", "MAX")
                await self._client.call("EXPIRE", new, lifetime)
                await self._client.call("UNLINK", old)

    async def erase(self, model: str) -> bool:
        return bool(await self._client.call("UNLINK", *keys_of(model)))
