"""The hashes of scoped tokens in Redis. No worker keeps a copy. Raises StoreUnavailable."""

import hashlib

import msgspec

from nbfilter.store import SITE
from nbfilter.store.redis import keys
from nbfilter.store.redis.client import Client

PLACE_DIGITS = 20
_KEY = keys.of_model(SITE).tokens
_PAGE = 1000


class StoredToken(msgspec.Struct, frozen=True, array_like=True):
    who: str
    time: int
    digest: bytes
    """SHA-256 of the token, which is too long to guess."""
    login_key: bytes
    """Random. Console logins are signed with it, so they end with the token."""


def place_of(who: str) -> str:
    """Its field in Redis. A token contains it, and is found by it."""
    return hashlib.sha256(who.encode()).hexdigest()[:PLACE_DIGITS]


class Tokens:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def put(self, token: StoredToken) -> None:
        await self._client.call("HSET", _KEY, place_of(token.who), msgspec.msgpack.encode(token))

    async def at(self, place: str) -> StoredToken | None:
        stored = await self._client.call("HGET", _KEY, place)
        return msgspec.msgpack.decode(stored, type=StoredToken) if stored else None

    async def delete(self, who: str) -> bool:
        return bool(await self._client.call("HDEL", _KEY, place_of(who)))

    async def all(self) -> list[StoredToken]:
        found: dict[bytes, bytes] = {}
        async for page in self._client.hash_pages(_KEY, _PAGE):
            found |= page
        return [msgspec.msgpack.decode(each, type=StoredToken) for each in found.values()]
