"""What a recipient's correspondents say about a message: what to look up, and what that means.

A reply or a plain notice gets through. Verified mail from a correspondent or their company, and a
notice with links or files of its own, get a lift. A look-alike gets a sign. No I/O.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal

from nbfilter.classifier.features import HAM, SPAM, Counts, Features
from nbfilter.classifier.scoring.reputation import Acquaintance
from nbfilter.classifier.scoring.verdict import Part
from nbfilter.engine.gate.correspondents import hash_of, oldest
from nbfilter.engine.services import Services
from nbfilter.mail.notices import is_daemon
from nbfilter.mail.parse.addresses import registered_domain
from nbfilter.mail.reading import Mail
from nbfilter.rules.domains import Traits, company_traits, sought_traits
from nbfilter.rules.treatment import Recipient
from nbfilter.store.users.correspondents import hash_of_id, hash_of_trait
from nbfilter.store.users.rules import Sought
from nbfilter.store.users.votes import DAY_SECONDS

LIFTS = ("address", "domain", "notice")
_NOTICE_SECONDS = 14 * DAY_SECONDS
"""Servers give up after about five days (RFC 5321 section 4.5.4.1). An archive keeps ids."""
_MAX_USERS_FOR_DOMAINS = 50
"""Each costs Redis a search through all their domains."""

Proven = Literal["reply", "plain_notice", "notice"] | None
Known = Mapping[bytes, int]


def proven_by(reason: str, parts: Sequence[Part]) -> Proven:
    """From a message's verdict."""
    if reason == "correspondent":
        return "reply"
    if reason == "notice":
        return "plain_notice"
    return "notice" if any(part.name == "own_letter" for part in parts) else None


def _hashed(traits: Iterable[str], hash_key: bytes) -> list[bytes]:
    return [hash_of_trait(each, hash_key) for each in traits]


@lru_cache(maxsize=256)
def _traits_of(domain: str, hash_key: bytes) -> Traits[bytes]:
    return Traits._make(_hashed(traits, hash_key) for traits in sought_traits(domain))


def _has_any(known: Known, hashes: Iterable[bytes]) -> bool:
    return not known.keys().isdisjoint(hashes)


class Expectations:
    """For one message. A notice goes to the one user who wrote, so it counts only if `is_alone`."""

    def __init__(
        self, services: Services, mail: Mail, features: Features, proven: Proven, is_alone: bool
    ) -> None:
        self._settings, hash_key = services.settings(), services.store.hash_key
        self._sender, self._features, self._proven = mail.sender, features, proven
        self._notice = notice = mail.notice if is_alone else None
        self._author = hash_of(mail.sender.address, services)
        self._quoted = [hash_of_id(each, hash_key) for each in mail.quoted_ids]
        enclosed_ids, hosts = (notice.enclosed_ids, notice.leads_to) if notice else ((), ())
        self._named = [*self._quoted, *[hash_of_id(each, hash_key) for each in enclosed_ids]]
        self._hosts = [_hashed(company_traits(host), hash_key) for host in hosts]
        self._hash_key = hash_key

    @property
    def _traits(self) -> Traits[bytes]:
        return _traits_of(self._sender.domain, self._hash_key)

    def sought(self, models: Sequence[str]) -> Sought:
        if not (models and self._settings.correspondent_days):
            return Sought()
        groups = [*self._traits, *self._hosts] if len(models) <= _MAX_USERS_FOR_DOMAINS else []
        traits = list(chain(*groups))
        return Sought([self._author, *self._named], traits, oldest(self._settings), models)

    def _cells(self, own: Counts | None, span: slice) -> list[list[int]]:
        return own.cells[span].tolist() if own else []

    def _has_junked_author(self, own: Counts | None) -> bool:
        """A user's report outranks their having written to that address."""
        return any(cell[SPAM] > cell[HAM] for cell in self._cells(own, self._features.spans.sender))

    def is_lift_reported(self, lift: Acquaintance, own: Counts | None) -> bool:
        """One report is enough, however much good mail came before the account was stolen."""
        spans = self._features.spans
        span = spans.domain if lift == "domain" else spans.sender
        return any(cell[SPAM] for cell in self._cells(own, span))

    def _is_notice_reported(self, own: Counts | None) -> bool:
        """Backscatter comes from the same daemons as true bounces, so for those it takes a copy."""
        if not (own and self._has_junked_author(own)):
            return False
        is_copy = bool(own.cells[self._features.word_mask(), SPAM].all())
        return is_copy or not is_daemon(self._sender.address)

    def _as_notice(self, known: Known, is_vouched_for: bool) -> Proven:
        if not self._notice:
            return None if self._proven == "reply" else self._proven
        since = time.time() - _NOTICE_SECONDS
        if not any(known.get(each, 0) >= since for each in self._named):
            return None
        leads_elsewhere = not all(_has_any(known, traits) for traits in self._hosts)
        # Honest servers often leave a bounce unsigned, so only a person's address must not fail.
        is_forged = self._sender.authentication == "failed" and not is_daemon(self._sender.address)
        may_pitch = is_forged or self._notice.has_lure or (leads_elsewhere and not is_vouched_for)
        return "notice" if may_pitch else "plain_notice"

    def _is_look_alike(self, known: Known, recipient_names: Sequence[str]) -> bool:
        if self._author in known or not self._traits.imitate(known.keys()):
            return False
        return f"@{registered_domain(self._sender.domain)}" not in recipient_names

    def _lift(self, known: Known, own: Counts | None) -> Acquaintance:
        if self._sender.authentication != "verified" or self.is_lift_reported("address", own):
            return None
        if self._author in known:
            return "address"
        is_company = _has_any(known, self._traits.company)
        return "domain" if is_company and not self.is_lift_reported("domain", own) else None

    def recipient(
        self, names: Sequence[str], of_models: Sequence[Known], own: Counts | None
    ) -> Recipient:
        """`of_models` is what Redis found for each of their models."""
        known = {digest: at for found in of_models for digest, at in found.items()}
        if self._is_look_alike(known, names):  # its owner may have read the thread, ids and all
            return Recipient(names, acquaintance="look_alike")
        is_reply = self._author in known and (
            self._proven == "reply" or _has_any(known, self._quoted)
        )
        lift = self._lift(known, own)
        notice = self._as_notice(known, is_vouched_for=bool(lift))
        if lift == "domain" and is_daemon(self._sender.address):  # a company sends backscatter too
            lift = None
        if notice and self._is_notice_reported(own):
            notice = None
        return Recipient(
            names,
            wrote_first=is_reply and not self._has_junked_author(own),
            is_notified=notice == "plain_notice",
            acquaintance="notice" if notice == "notice" else lift,
        )
