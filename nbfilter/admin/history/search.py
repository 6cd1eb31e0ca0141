"""Find mail in the history by whatever a person pastes. Raises StoreUnavailable."""

import re
from collections.abc import AsyncIterator, Collection
from typing import NamedTuple, get_args

from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.classifier.lessons.lesson import Lesson, in_force
from nbfilter.classifier.scoring.verdict import Name
from nbfilter.engine.gate.recording import MAX_LISTED_CHARS
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput
from nbfilter.mail.identity import without_filter_tags
from nbfilter.mail.parse.text import header_text
from nbfilter.store import SITE
from nbfilter.store.recent.entries import Copy, Entry, Position, tag, unaccented
from nbfilter.store.recent.history import Found

PAGE_SIZE = 50
MAX_PAGE_SIZE = 1000
VERDICTS = get_args(Name)
ACTIONS = ("relayed", "tagged", "rejected", "deferred", "refused", "aborted", "classified", "held")
_MAX_WORDS = 16
"""More do not narrow a search, and a long subject is not kept to its end."""

_STAMP = re.compile(r"\bid=([0-9a-f]{32})\b")
_HEADER_NAMES = "from|to|cc|subject|sender|recipients?|return-path|message[-_]id|queue_id|mailto"
_REPLY_PREFIXES = unaccented(
    "re|fwd?|aw|wg|antw|doorst|sv|vs|vb|vl|r|i|rif|tr|rv|res|enc|odp|pd|vá|ynt|ilt|ats|απ|σχετ|πρθ"
    "|отв|ответ|пересл|відп|回复|回覆|答复|转发|轉寄|轉發|返信|転送|회신|답장|전달|השב|הועבר|رد"
)
"""What mail programs put before the subject of a reply, or of a message that is forwarded."""
_LABEL = re.compile(
    rf"(?<![^\s:\"“„«\[])(?:(?:{_HEADER_NAMES})[:=]|(?:{_REPLY_PREFIXES})(?:\[\d+\]|\(\d+\))? ?:)"
)
_ANY_PREFIXES = re.compile(r"(?:[\s\"“„«]*[^\W\d_]{1,20} ?[:：])+(?=\s*[^\s:])")
_BETWEEN_WORDS = re.compile(r"[\s<>\"“”„«»,;()\[\]]+")


class Query(NamedTuple):
    text: str = ""
    verdict: str = ""
    action: str = ""
    skip: int = 0
    limit: int = PAGE_SIZE
    newest: Position | None = None
    """Leave out what came after this, so that pages stay the same while mail comes in."""


def _words_of(text: str, subject_tag: str) -> list[str]:
    """What to look for, without the tags, brackets and headers' names that came along."""
    text = header_text(text.encode(errors="replace"))
    if stamp := _STAMP.search(text.lower()):
        return [stamp[1]]
    bare = without_filter_tags(text.replace(subject_tag or " ", " "))[:MAX_LISTED_CHARS]
    words = [word.strip("'.:…") for word in _BETWEEN_WORDS.split(_LABEL.sub(" ", unaccented(bare)))]
    return list(filter(None, words))[:_MAX_WORDS] or unaccented(text).split()[:_MAX_WORDS]


async def search(services: Services, query: Query, scope: Scope = WHOLE_SITE) -> Found:
    """Find the messages that have every word of the query. Raises BadInput.

    No list of prefixes is whole. So if nothing is found, any "Word:" in front is left out.
    """
    found = await _with_every_word(services, query, scope)
    if not found.total and (prefixes := _ANY_PREFIXES.match(query.text[:MAX_LISTED_CHARS])):
        shorter = query._replace(text=query.text[prefixes.end() :])
        found = await _with_every_word(services, shorter, scope)
    if scope.is_site:
        return found
    # The history's own newest place would tell when somebody else got mail.
    first = found.copies[0].position if found.copies and not query.skip else None
    return found._replace(newest=query.newest or first)


def _views(copies: list[Copy], scope: Scope) -> list[Copy]:
    return [Copy(position, seen) for position, entry in copies if (seen := scope.view(entry))]


async def _with_every_word(services: Services, query: Query, scope: Scope) -> Found:
    settings = services.settings()
    texts = sorted(_words_of(query.text, settings.subject_tag), key=len, reverse=True)
    for name, value, known in (
        ("verdict", query.verdict, VERDICTS),
        ("action", query.action, ACTIONS),
    ):
        if value and value not in known:
            raise BadInput(f"{name} must be one of {', '.join(known)}")
    texts += [tag(value) for value in (query.verdict, query.action) if value]
    await services.recent.flush_if_possible(settings)
    wanted = range(query.skip, query.skip + query.limit)
    found = await services.store.history.search(
        settings, texts, wanted, newest=query.newest, within=scope.who
    )
    return found._replace(copies=_views(found.copies, scope))


async def copies_of(
    services: Services, mail_id: str, limit: int, scope: Scope = WHOLE_SITE
) -> list[Copy]:
    """The message's entries in the history, the newest first."""
    found = await search(services, Query(mail_id, limit=limit), scope)
    return [copy for copy in found.copies if copy.entry.id == mail_id]


async def sole_match(services: Services, text: str) -> Copy:
    """The newest copy of the one message that has this text. Raises BadInput."""
    found = await search(services, Query(text))
    if len({entry.id for _, entry in found.copies}) != 1 or found.total > len(found.copies):
        raise BadInput(f"{found.total:,} messages in the history match: nbfilter search lists them")
    return found.copies[0]


async def with_lessons(
    services: Services, copies: list[Copy], scope: Scope
) -> list[tuple[Copy, Lesson | None]]:
    """Each copy with the lesson that counts for it in the site's model, for the operator."""
    if not scope.is_site:
        return [(copy, None) for copy in copies]
    lessons = await services.store.labels(SITE, [entry.id for _, entry in copies])
    return [(copy, in_force(lessons[copy.entry.id])) for copy in copies]


async def entries_by_id(
    services: Services, mail_ids: Collection[str], scope: Scope = WHOLE_SITE
) -> dict[str, Entry]:
    """The newest copy of each of these messages that is still in the history."""
    if not mail_ids:
        return {}
    settings = services.settings()
    await services.recent.flush_if_possible(settings)
    found = await services.store.history.search(
        settings, [], range(len(mail_ids)), one_copy_of=mail_ids, within=scope.who
    )
    return {entry.id: entry for _, entry in _views(found.copies, scope)}


async def entries_within(services: Services, scope: Scope) -> AsyncIterator[Entry]:
    """All that a scope has in the history, the newest first. A search is quicker for a few."""
    found = None if scope.is_site else await search(services, Query(limit=MAX_PAGE_SIZE), scope)
    if found and found.total <= MAX_PAGE_SIZE:
        for _, entry in found.copies:
            yield entry
        return
    async for entry in services.store.history.newest_first(services.settings()):
        if seen := scope.view(entry):
            yield seen


def copy_as_json(copy: Copy) -> dict[str, object]:
    position, entry = copy
    return {
        "id": entry.id,
        "copy": str(position),
        "time": entry.time,
        "from": entry.from_address,
        "from_name": entry.from_name,
        "sender": entry.sender,
        "recipients": entry.recipients,
        "subject": entry.subject,
        "message_id": entry.message_id,
        "queue_id": entry.queue_id,
        "verdict": entry.verdict,
        "score": entry.score,
        "reason": entry.reason,
        "action": entry.action,
        "reply": entry.reply,
        "login": entry.login or None,
    }


def found_as_json(found: Found) -> dict[str, object]:
    return {
        "total": found.total,
        "newest": found.newest and str(found.newest),
        "messages": list(map(copy_as_json, found.copies)),
    }
