"""From a message's bytes to its id and features. Any bytes will do.

Some bytes take very long, so the daemon and the commands call `read` only in a helper.
"""

import dataclasses
import hashlib
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from nbfilter.errors import NotMail
from nbfilter.mail.content.body import MAX_TEXT_BYTES, Body, Depth, read_body
from nbfilter.mail.content.disguises import skeleton, undisguise
from nbfilter.mail.content.documents.finding import NOT_OPENED, Opened
from nbfilter.mail.features import body as body_features
from nbfilter.mail.features import forgery
from nbfilter.mail.features import sender as sender_features
from nbfilter.mail.features import text as text_features
from nbfilter.mail.features.bait import bait_features
from nbfilter.mail.features.documents import document_features
from nbfilter.mail.features.groups import FIRST_UNSHOWN, READER_MARKERS, UNSEEN_PREFIX, Groups
from nbfilter.mail.features.harmful_files import harmful_file_features
from nbfilter.mail.features.headers import header_features
from nbfilter.mail.features.misleading import any_misleads
from nbfilter.mail.identity import Identity, without_filter_tags
from nbfilter.mail.notices import Notice, notice_of
from nbfilter.mail.parse.addresses import registered_domain
from nbfilter.mail.parse.headers import Field, authored, first, split_fields
from nbfilter.mail.parse.mime import Part, split_message
from nbfilter.mail.parse.text import header_text, is_wide
from nbfilter.mail.replies import quoted_ids
from nbfilter.mail.sender.authentication import overlooked_fields
from nbfilter.mail.sender.author import NOBODY, Sender, sender_of
from nbfilter.mail.sender.hops import DELIVERED, Handover
from nbfilter.mail.site import ANY_SITE, Site
from nbfilter.mail.stamp import as_first_seen

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

_SAMPLE_BYTES, _HEADER_SAMPLE_BYTES = 4096, 64 * 1024
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\v\f\r\x0e\x0f\x1b"))  # ISO 2022 uses the last three
_CONTROLS_IN_ANY_TEXT, _SHARE_OF_CONTROLS_IN_TEXT = 2, 1 / 25
_USUAL_FIELDS = frozenset(("from", "to", "subject", "date", "received", "content-type"))


@dataclasses.dataclass(frozen=True, slots=True)
class Mail:
    id: str
    feature_texts: list[bytes]
    """Distinct, in UTF-8, group after group."""
    sizes: tuple[int, ...]
    """How many features each of Groups has."""
    subject: str = ""
    message_id: str | None = None
    gtube: bool = False
    hops: int = 0
    own_hops: int = 0
    sender: Sender = NOBODY
    sequence: bytes = b""
    """The order of its words: see `features.text.Wording`."""
    claimed_ids: tuple[str, ...] = ()
    """Ids that it may have had before something rewrote it. Nothing vouches for them."""
    notice: Notice | None = None
    """Set if it is a bounce or an automatic reply that names a message."""
    quoted_ids: Sequence[bytes] = ()
    """The Message-IDs of the messages that it follows."""

    def __reduce__(self) -> tuple[Callable[..., "Mail"], tuple[object, ...]]:
        """The features come back from a helper as one string, which is much quicker."""
        id_, texts, *rest = [getattr(self, field.name) for field in dataclasses.fields(self)]
        return _of_lines, (id_, b"\n".join(texts), *rest)

    def shown_features(self) -> list[str]:
        """Without those that only help the scorer to weigh the others."""
        return [text.decode() for text in self.feature_texts[: sum(self.sizes[:FIRST_UNSHOWN])]]


def _of_lines(id_: str, features: bytes, *rest: Any) -> Mail:
    return Mail(id_, features.split(b"\n") if features else [], *rest)


def _features(
    fields: list[Field],
    charset: str,
    sender: Sender,
    subject: str,
    parts: list[Part],
    body: Body,
    site: Site,
) -> tuple[Groups[list[str]], bytes]:
    """Also returns the sequence of the words. `fields` are the author's, and the route."""
    subject = undisguise(subject, body.tricks)
    words = text_features.wording_of(subject, body)
    style, fragments = text_features.opening_features(words)
    headers, route = header_features(fields, charset)
    likenesses, domain_pieces = sender_features.likeness_features(sender.domain)
    author = undisguise(f"{sender.name} {sender.address}".strip(), set())
    if any_misleads(body.links, sender, first(fields, "reply-to")):
        body.tricks.add("misleading-link")
    hosts = dict.fromkeys(body_features.host_features(body))
    of_documents = document_features(body)
    signs = forgery.false_origin_features(sender, fields, site) + harmful_file_features(parts, body)
    false_name, look_alike = forgery.posing_features(sender, fields, site)
    bait, own_links = bait_features(parts, body, sender.domain)
    groups = Groups(
        sender=[f"sender:{sender.address}"] if sender.address else [],
        headers=headers,
        route=route,
        domain=sender_features.domain_features(sender),
        name=sender_features.name_features(sender),
        impersonation=_distinct(sender_features.impersonation_features(sender, fields, site)),
        authentication=_distinct(sender_features.authentication_features(sender)),
        failure=["auth:sender=failed"] if sender.authentication == "failed" else [],
        verified_domain=sender_features.verified_domain_features(sender),
        forgery=signs,
        false_name=false_name,
        look_alike=look_alike,
        subject=_distinct(text_features.subject_features(subject)),
        subject_letters=_distinct(text_features.runs_of_letters("subject-chars", subject, 3)),
        from_letters=_distinct(text_features.runs_of_letters("from-chars", author, 4)),
        opening_words=words.opening,
        opening_style=_distinct(style),
        opening_fragments=_distinct(fragments),
        later_words=words.later,
        document_words=words.of_documents,
        unseen_words=[UNSEEN_PREFIX + word for word in words.unseen],
        link_hosts=list(hosts),
        link_words=[],
        link_texts=_distinct(body_features.link_text_features(body)),
        markup=_distinct(body_features.markup_features(body)),
        styles=_distinct(body_features.style_features(body)),
        structure=_distinct(body_features.structure_features(parts, body)),
        measures=[],
        document_hosts=[host for host in of_documents.hosts if host not in hosts],
        document_signs=of_documents.signs,
        document_hashes=of_documents.hashes,
        document_wording=of_documents.wording,
        likenesses=_distinct(likenesses),
        domain_pieces=_distinct(domain_pieces),
        domain_readings=sender_features.reading_features(sender),
        like_known_domain=["impersonation:domain-like-a-known-one"] if sender.address else [],
        known_name_new_address=["impersonation:known-name-new-address"] if sender.name else [],
        forgery_source=forgery.source_features(signs, sender),
        reader_tally=READER_MARKERS,
        authentication_tally=["marker:authentication"] if sender.checks else [],
        bait=bait,
        own_links=own_links,
    )
    return groups, words.sequence


def _distinct(features: list[str]) -> list[str]:
    return list(dict.fromkeys(features))


def _has_gtube(raw: bytes, body: Body) -> bool:
    # One byte is found much faster than many, and base64 has no star.
    end = raw.rfind(b"*", 0, MAX_TEXT_BYTES) + len(GTUBE)
    return raw.find(GTUBE.encode(), 0, end) >= 0 or any(
        GTUBE in text for text in chain(body.shown, body.hidden, body.passed_over)
    )


def read(
    raw: bytes,
    site: Site = ANY_SITE,
    handover: Handover = DELIVERED,
    depth: Depth = Depth.FULL,
    opened: Opened | None = NOT_OPENED,
) -> Mail:
    """Read a message as it came in, or a delivered copy of it: both give the same result.

    This opens no document. With None for `opened`, it raises HasDocuments if there are any.
    """
    all_fields, structure = split_message(raw)
    body = read_body(structure, len(raw), depth, opened)
    seen = as_first_seen(Identity(raw, structure.first_charset), all_fields, site.subject_tag)
    charset = structure.first_charset()
    if is_wide(charset):  # headers are never written in these
        charset = ""
    subject = header_text(first(seen.fields, "subject"), charset).replace(seen.subject_tag, "", 1)
    subject = without_filter_tags(subject.replace(site.subject_tag or " ", " "))
    fields = [field for field in authored(seen.fields) if subject or field[0] != "subject"]
    overlooked = overlooked_fields(raw, all_fields) if site.authserv_ids else ()
    sender = sender_of(seen.fields, charset, site, handover, overlooked, seen.results)
    groups, sequence = _features(fields, charset, sender, subject, structure.parts, body, site)
    received = [value for name, value in all_fields if name == "received"]
    return Mail(
        seen.id,
        "\n".join(chain.from_iterable(groups)).encode(errors="replace").split(b"\n"),
        tuple(map(len, groups)),
        subject,
        header_text(first(all_fields, "message-id")) or None,
        _has_gtube(raw, body),
        len(received),
        sum(b"(nbfilter)" in value for value in received),
        sender,
        sequence,
        seen.claimed_ids,
        notice_of(raw, all_fields, structure, depth),
        quoted_ids(all_fields),
    )


def load_tables() -> None:
    """Load the public suffixes and the look-alikes now, so that no message has to wait for them."""
    registered_domain("example.org")
    skeleton("exämple")


def unreadable(raw: bytes) -> Mail:
    """Stands in for a message that `read` failed on."""
    return Mail(hashlib.sha256(raw).hexdigest()[:32], [], (0,) * len(Groups._fields))


def _looks_binary(start: bytes) -> bool:
    controls = len(start) - len(start.translate(None, _CONTROLS))
    most = _CONTROLS_IN_ANY_TEXT + len(start) * _SHARE_OF_CONTROLS_IN_TEXT
    return start.startswith(b"%PDF-") or b"\x00" in start or controls > most


def check_is_mail(raw: bytes) -> None:
    """Raise NotMail for blank or binary input. Any text is mail, even without headers."""
    if not raw or raw.isspace() or raw == BOM_UTF8:
        raise NotMail("the message is blank")
    if _looks_binary(raw[:_SAMPLE_BYTES]):
        fields, _ = split_fields(raw, end=min(len(raw), _HEADER_SAMPLE_BYTES))
        if _USUAL_FIELDS.isdisjoint(name for name, _ in fields):
            raise NotMail("this is binary data, not a mail message")
