"""The name of every key. A hash tag keeps each model in one Cluster slot."""

from functools import lru_cache
from typing import NamedTuple

FORMAT = 3
FORMAT_KEY = "nbf:{site}:format"
"""Says which format the other keys' values have."""

_PREFIX = "nbf:1:"
"""The same in every format, so that an upgrade renames nothing."""
SITE = "site"
"""The site model's name. A user's is a keyed hash of their address."""

USERS = f"{_PREFIX}{{site}}:users"
DOMAINS = f"{_PREFIX}{{site}}:domains"
UPKEEP_LOCK = f"{_PREFIX}{{site}}:upkeep"
SYNC_TURN = f"{_PREFIX}{{site}}:sync-turn"
RETRACTION_TURN = f"{_PREFIX}{{site}}:retraction-turn"
IMPORT = f"{_PREFIX}{{site}}:import"
RECEIPTS = f"{_PREFIX}{{recent}}:receipts"
OLDER_RECEIPTS = f"{_PREFIX}{{recent}}:older-receipts"
HISTORY = f"{_PREFIX}{{recent}}:history"
HISTORY_COPY = f"{_PREFIX}{{recent}}:history-copy"
HISTORY_INDEX = f"{_PREFIX}{{recent}}:history-index"
HISTORY_BYTES = f"{_PREFIX}{{recent}}:history-bytes"
DEFERRED = f"{_PREFIX}{{recent}}:deferred"
DEFERRED_TALLIES = f"{_PREFIX}{{recent}}:deferred-tallies"
VERDICTS = f"{_PREFIX}{{recent}}:verdicts"
OLDER_VERDICTS = f"{_PREFIX}{{recent}}:older-verdicts"
WORKERS = f"{_PREFIX}{{recent}}:workers"
FLUSH_REQUESTS = f"{_PREFIX}{{recent}}:flush-requests"
FLUSH_ANSWERS = f"{_PREFIX}{{recent}}:flush-answers"
ADDRESSES = f"{_PREFIX}{{recent}}:addresses"
RETRACTION_REQUESTS = f"{_PREFIX}{{recent}}:retraction-requests"
RETRACTION_RESULTS = f"{_PREFIX}{{recent}}:retraction-results"
RETRACTION_UNIT = f"{_PREFIX}{{recent}}:retraction-unit"
BRAKES = f"{_PREFIX}{{brakes}}:braked"


class ModelKeys(NamedTuple):
    meta: str
    counts: str
    lessons: str
    times: str
    pending: str
    hold: str
    traces: str
    unreviewed: str
    ledgers: str
    rules: str
    thresholds: str
    tokens: str


@lru_cache(maxsize=1024)
def of_model(name: str) -> ModelKeys:
    return ModelKeys(*[f"{_PREFIX}{{{name}}}:{part}" for part in ModelKeys._fields])


class BrakeKeys(NamedTuple):
    brakes: str
    hour: str
    held: str
    past: str


def of_login(name: str) -> BrakeKeys:
    own = [f"{_PREFIX}{{brakes}}:{part}:{name}" for part in ("hour", "held", "past")]
    return BrakeKeys(BRAKES, *own)


def tallies(day: int) -> str:
    return f"{_PREFIX}{{recent}}:tallies:{day}"


def reported(day: int) -> str:
    return f"{_PREFIX}{{recent}}:reported:{day}"


def last_batch(writer: str) -> str:
    return f"{_PREFIX}{{recent}}:last-batch:{writer}"


def marked(mail_id: str) -> str:
    return f"{_PREFIX}{{recent}}:marked:{mail_id}"


def logged_out(session: str) -> str:
    return f"{_PREFIX}{{recent}}:logged-out:{session}"


def daily_lessons(user: str, day: int) -> str:
    return f"{_PREFIX}{{site}}:daily:{user}:{day}"


def moves(user: str) -> str:
    return f"{_PREFIX}{{site}}:moves:{user}"


def correspondents(user: str) -> str:
    return f"{_PREFIX}{{site}}:correspondents:{user}"


def correspondents_domains(user: str) -> str:
    return f"{_PREFIX}{{site}}:correspondents-domains:{user}"


def doubt(label: str, band_or_id: str) -> str:
    return f"{_PREFIX}{{site}}:doubt:{label}:{band_or_id}"
