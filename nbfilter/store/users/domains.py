"""Whether the site has several domains. Nobody tells us, so we note the first two that we meet."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

from nbfilter.classifier.features import FEATURE_BYTES
from nbfilter.errors import StoreUnavailable
from nbfilter.store import SITE
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client

_SEVERAL = 2


def hash_of_domain(domain: str, hash_key: bytes) -> str:
    name = domain.encode(errors="surrogateescape")
    return domain and hashlib.blake2b(name, key=hash_key, digest_size=FEATURE_BYTES).hexdigest()


class Domains:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._met: set[str] = set()
        self._written: set[str] = set()

    def meet(self, domains: Iterable[str]) -> None:
        """This does not wait: `flush` takes them to Redis."""
        for domain in domains:
            if len(self._met) == _SEVERAL:
                return
            if domain:
                self._met.add(hash_of_domain(domain, b""))  # an import changes the site's key

    async def flush(self, again: bool = False) -> None:
        """If Redis does not take them, they wait for the next time."""
        if (met := set(self._met)) != self._written or (met and again):
            site = keys.of_model(SITE)
            with suppress(StoreUnavailable):
                await self._client.run(
                    scripts.MEET_DOMAINS, [keys.DOMAINS, site.traces, site.unreviewed], *met
                )
                self._written = met

    async def are_several(self) -> bool:
        """Raises StoreUnavailable."""
        await self.flush(again=True)  # Redis may have lost them
        return bool(await self._client.call("SCARD", keys.DOMAINS) >= _SEVERAL)
