"""Find the site's records by their near copies and their sender. Raises StoreUnavailable.

Only records that can bear on others have a trace. The commit that changes one also lists it as
unreviewed, so that engine/learning/reach.py draws what follows even after a crash.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from nbfilter.classifier.features import FEATURE_BYTES
from nbfilter.classifier.lessons.copies import Sketch, likeness_keys, sketch_of
from nbfilter.classifier.lessons.lesson import Lesson, is_from_mailbox
from nbfilter.mail.features.groups import LAYOUTS
from nbfilter.store import SITE
from nbfilter.store.model.records import EPOCH
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client

Kind = Literal["kept", "reported", "needs_agreement"]
"""What a record has: mail that was merely kept, a report of spam, or spam that may be wanted."""

_TOPIC_BYTES = 1 + FEATURE_BYTES
_SITE = keys.of_model(SITE)
_TRACES_A_REVIEW = 200


class Trace(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    mail_id: str
    kind: Kind
    sketch: Sketch
    domains: tuple[str, ...]
    """Up to two of those that need agreement. They outlast an import, unlike `store.domains`."""
    day: int = 0
    """Of the first arrival in a mailbox, if that is known."""

    def topics(self, kind: Kind) -> list[bytes]:
        """Under one of these stands every trace of that kind that may bear on this one."""
        names = likeness_keys(self.sketch)
        if kind == "needs_agreement":
            names.append(self.sketch.sender)
        return [(kind[0].encode() + name).ljust(_TOPIC_BYTES)[:_TOPIC_BYTES] for name in names]

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


_decode = msgspec.msgpack.Decoder(Trace).decode


def _kinds(lesson: Lesson) -> Iterable[Kind]:
    if lesson.terms.needs_agreement:
        yield "needs_agreement"
    if lesson.label == "spam" and not is_from_mailbox(lesson):
        yield "reported"
    if lesson.label == "ham" and is_from_mailbox(lesson) and not lesson.terms.is_vouched_for:
        yield "kept"


def traces_of(mail_id: str, lessons: Sequence[Lesson]) -> list[Trace]:
    kinds = sorted({kind for lesson in lessons for kind in _kinds(lesson)})
    readable = (each for each in lessons if each.version in LAYOUTS)
    sketch = (
        next(filter(None, (sketch_of(each.features) for each in readable)), None) if kinds else None
    )
    domains = sorted({each.terms.domain for each in lessons if each.terms.needs_agreement} - {""})
    if not sketch:
        return []
    day = min(filter(None, (each.terms.day for each in lessons)), default=0)
    return [Trace(mail_id, kind, sketch, tuple(domains[:2]), day) for kind in kinds]


def entries(traces: Iterable[Trace]) -> list[bytes]:
    """The members of the sorted set, in which those of one topic stand together."""
    return [topic + trace.encode() for trace in traces for topic in trace.topics(trace.kind)]


def unreviewed_from_before(trace: Trace) -> bytes:
    """A member of the unreviewed that no commit has made. Its score is 0."""
    return EPOCH.pack(0) + trace.encode()


class Traces:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def under(self, topics: Iterable[bytes]) -> dict[bytes, list[Trace]]:
        wanted = list(set(topics))
        if not wanted:
            return {}
        found = await self._client.run(scripts.TRACES_UNDER, [_SITE.traces], *wanted)
        return {
            topic: [_decode(entry[_TOPIC_BYTES:]) for entry in its_entries]
            for topic, its_entries in zip(wanted, found, strict=True)
        }

    async def unreviewed(self, from_before_too: bool) -> dict[bytes, Trace]:
        """Some of them, each under the name by which it is cleared."""
        scores = 0 if from_before_too else 1, "+inf", "BYSCORE"
        names = await self._client.call(
            "ZRANGE", _SITE.unreviewed, *scores, "LIMIT", 0, _TRACES_A_REVIEW
        )
        return {name: _decode(name[EPOCH.size :]) for name in names}

    async def clear(self, names: Iterable[bytes]) -> None:
        await self._client.call("ZREM", _SITE.unreviewed, *names)
