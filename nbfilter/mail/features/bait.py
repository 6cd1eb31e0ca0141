"""A message's bait: the domains that it links to and the files that it brings.

A phish may have all the words of a real message, but not its bait.
"""

from xxhash import xxh3_64_hexdigest

from nbfilter.mail.content.body import Body
from nbfilter.mail.parse.addresses import registered_domain
from nbfilter.mail.parse.mime import Part

_MAX_FILES = 50
_ENCODED_BYTES, _BYTES = 4096, 1024
"""Of a file's start. So many encoded bytes hold those, whatever the encoding and the line ends."""


def _start_of(part: Part) -> str:
    return xxh3_64_hexdigest(part.content(_ENCODED_BYTES).replace(b"\r", b"")[:_BYTES].rstrip())


def bait_features(parts: list[Part], body: Body, sender_domain: str) -> tuple[list[str], list[str]]:
    """The groups `bait` and `own_links`. Tracking changes paths and subdomains, so none counts."""
    hosts = {place.host for link, place in body.links if not link.is_image}
    domains = set(map(registered_domain, hosts))
    files = [part for part in parts if part.filename or not part.content_type.startswith("text/")]
    bait = sorted({*domains, *body.document_hashes, *map(_start_of, files[:_MAX_FILES])})
    return (
        [f"bait:{xxh3_64_hexdigest(' '.join(bait).encode(errors='replace'))}"] if bait else [],
        ["bait:at-the-sender"] if registered_domain(sender_domain) in domains else [],
    )
