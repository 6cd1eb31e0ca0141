"""The operator's rules and thresholds in Redis. Raises StoreUnavailable.

No worker keeps a copy. Those that bear on a message come with its counts, in the same script.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

import msgspec

from nbfilter.rules.rule import Rule, Thresholds
from nbfilter.rules.treatment import RulesAndThresholds
from nbfilter.store import SITE
from nbfilter.store.redis import keys
from nbfilter.store.redis.client import Client
from nbfilter.store.redis.scripts import for_lua
from nbfilter.store.users.correspondents import keys_of

_SITE = keys.of_model(SITE)
_PAGE = 1000
_LOOKUPS_A_SCRIPT = 25_000
_RULE, _THRESHOLDS = msgspec.msgpack.Decoder(Rule), msgspec.msgpack.Decoder(Thresholds)


class Sought(NamedTuple):
    """What to look for among some users' correspondents."""

    hashes: Sequence[bytes] = ()
    """Of an address and of Message-IDs. With any users, there is at least one."""
    traits: Sequence[bytes] = ()
    """The hashes of traits of domains."""
    since: int = 0
    users: Sequence[str] = ()
    """Their model names."""


class Question(NamedTuple):
    """What to look up for one message. lua/read.lua answers it."""

    recipient_names: list[str]
    sender_names: list[str]
    sought: Sought

    def in_parts(self) -> list["Question"]:
        """Nearly always one. Each has some of the sender's names, and only the first `sought`."""
        step = max(_LOOKUPS_A_SCRIPT // len(self.recipient_names), 1)
        more = [
            Question(self.recipient_names, self.sender_names[start : start + step], Sought())
            for start in range(step, len(self.sender_names), step)
        ]
        return [self._replace(sender_names=self.sender_names[:step]), *more]

    def key_names(self) -> list[str]:
        theirs = [key for user in self.sought.users for key in keys_of(user)]
        return [_SITE.rules, _SITE.thresholds, *theirs]

    def encode(self) -> bytes:
        hashes, traits, since, users = self.sought
        names = tuple(self.recipient_names), tuple(self.sender_names)  # packed in one step each
        return for_lua([len(users), *names, list(hashes), b"".join(traits), since])


class Answer(NamedTuple):
    rules_and_thresholds: RulesAndThresholds
    known: dict[str, dict[bytes, int]]
    """By model name, those of the sought hashes that a user has, each with its time."""

    @classmethod
    def decode(cls, question: Question, found: list[Any]) -> "Answer":
        stored_rules, stored_thresholds, known = found
        rules: dict[str, list[Rule]] = {}
        for rule in map(_RULE.decode, stored_rules):
            rules.setdefault(rule.who, []).append(rule)
        thresholds = {each.who: each for each in map(_THRESHOLDS.decode, stored_thresholds)}
        by_user = dict(zip(question.sought.users, map(dict, known), strict=True))
        return cls(RulesAndThresholds(rules, thresholds), by_user)

    def with_rules_of(self, other: "Answer") -> "Answer":
        rules, thresholds = self.rules_and_thresholds
        more = other.rules_and_thresholds.rules
        both = {who: [*rules.get(who, ()), *more.get(who, ())] for who in {*rules, *more}}
        return self._replace(rules_and_thresholds=RulesAndThresholds(both, thresholds))


def _field(who: str, sender: str) -> str:
    """Neither name can have a space."""
    return f"{who} {sender}"


def fields_and_values(rules: Sequence[Rule]) -> list[str | bytes]:
    """As HSET takes them."""
    pairs = [(_field(rule.who, rule.sender), msgspec.msgpack.encode(rule)) for rule in rules]
    return [each for pair in pairs for each in pair]


class Rules:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def put(self, rules: Sequence[Rule]) -> list[Rule | None]:
        """Returns what stood in the place of each."""
        earlier: list[Rule | None] = []
        for start in range(0, len(rules), _PAGE):
            page = rules[start : start + _PAGE]
            fields = [_field(rule.who, rule.sender) for rule in page]
            stored = await self._client.call("HMGET", _SITE.rules, *fields)
            earlier += [_RULE.decode(value) if value else None for value in stored]
            await self._client.call("HSET", _SITE.rules, *fields_and_values(page))
        return earlier

    async def delete(self, places: Sequence[tuple[str, str]]) -> int:
        """Each place is a `who` and a sender. Returns how many had a rule."""
        deleted = 0
        for start in range(0, len(places), _PAGE):
            fields = [_field(*place) for place in places[start : start + _PAGE]]
            deleted += await self._client.call("HDEL", _SITE.rules, *fields)
        return deleted

    async def pages(self) -> AsyncIterator[list[Rule]]:
        """All rules, in no order. While they are being changed, one may come twice."""
        async for page in self._client.hash_pages(_SITE.rules, _PAGE):
            yield list(map(_RULE.decode, page.values()))

    async def put_thresholds(self, thresholds: Thresholds) -> None:
        await self._client.call(
            "HSET", _SITE.thresholds, thresholds.who, msgspec.msgpack.encode(thresholds)
        )

    async def delete_thresholds(self, who: str) -> bool:
        return bool(await self._client.call("HDEL", _SITE.thresholds, who))

    async def all_thresholds(self) -> list[Thresholds]:
        return list(map(_THRESHOLDS.decode, await self._client.call("HVALS", _SITE.thresholds)))
