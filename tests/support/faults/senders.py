"""Who sends the numbered mail, what DNS says about them, and what the daemon may find.

All are honest, and their DMARC policy is to reject. Most are known, and so are in the daemon's
cache. A newcomer's domain was never looked up before. Forwarded mail fails SPF and is signed with
a selector of its own, so that without DNS it looks just like a forgery.
"""

import base64
import hashlib
from functools import cache

from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.support.messages.signing import key
from tests.support.servers.dns_server import txt

CLIENT_ADDRESS = "192.0.2.7"
VERIFIED, LOOKED_UP, UNANSWERED = "verified from the cache", "verified by DNS", "temperror"
_KINDS = ["known"] * 9 + ["newcomer", "forwarded"]
"""An odd number, so that each kind sends both ham and spam."""
_KNOWN_DOMAINS, _SENDERS = 47, 997
_FORWARDED = "forwarded.example.net"


def zone():
    policy = "v=DMARC1; p=reject"
    return [
        txt("*.example.net", "v=spf1 include:provider.example -all"),
        txt("*.example.net", policy),
        txt("provider.example", f"v=spf1 ip4:{CLIENT_ADDRESS} -all"),
        txt(_FORWARDED, "v=spf1 -all"),
        txt(f"_dmarc.{_FORWARDED}", policy),
        key("rsa").record(_FORWARDED, selector="*"),
    ]


def _kind_of(number):
    return _KINDS[number % len(_KINDS)]


def _domain_of(number):
    if (kind := _kind_of(number)) == "forwarded":
        return _FORWARDED
    return f"{kind}{number % _KNOWN_DOMAINS if kind == 'known' else number}.example.net"


def sender_of(number):
    return f"sender{number % _SENDERS}@{_domain_of(number)}"


@cache
def _private_key():
    return load_pem_private_key(key("rsa").pem, None)


def signature_of(number, header, body):
    """Of the fields From and Subject, in the simple forms. Only forwarded mail has one.

    dkimpy would take twenty times as long.
    """
    if _kind_of(number) != "forwarded":
        return b""
    field = (
        f"DKIM-Signature: v=1; a=rsa-sha256; d={_FORWARDED}; s=key{number}; h=from:subject;\r\n"
        f" bh={base64.b64encode(hashlib.sha256(body).digest()).decode()}; b="
    ).encode()
    signature = _private_key().sign(header + field, PKCS1v15(), SHA256())
    return field + base64.b64encode(signature) + b"\r\n"


def verification(number, results):
    """What our Authentication-Results amount to. Each must be the truth, or else `temperror`."""
    kind, domain = _kind_of(number), _domain_of(number)
    truths = [
        ("dmarc", "pass (p=reject)", f" header.from={domain}"),
        ("spf", "fail" if kind == "forwarded" else "pass", f" smtp.mailfrom={domain}"),
        ("dkim", "pass", f" header.d={domain}") if kind == "forwarded" else ("dkim", "none", ""),
    ]
    name, *found = results.split("; ")
    is_right = len(found) == len(truths) and all(
        each in (f"{method}={truth}{whose}", f"{method}=temperror{whose}")
        for each, (method, truth, whose) in zip(found, truths, strict=True)
    )
    assert name == "filter.example.org (nbfilter)", results
    assert is_right, f"misjudged: {results!r}"
    if "=temperror" in results:
        return UNANSWERED
    return VERIFIED if kind == "known" else LOOKED_UP
