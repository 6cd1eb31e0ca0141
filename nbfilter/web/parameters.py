"""The parameters that the console's pages and the API share. A bad one raises Refusal."""

from collections.abc import Mapping

from aiohttp import web

from nbfilter.admin.history.overview import HOURS_OF
from nbfilter.admin.history.search import MAX_PAGE_SIZE, PAGE_SIZE, Query
from nbfilter.doors.http import Refusal
from nbfilter.engine.users import is_user_name
from nbfilter.store.recent.entries import Position

Parameters = Mapping[str, str]
MAIL_ID = "{id:[0-9a-f]{32}}"
USER = "{user:[^/]+}"
_MAX_SKIP = 100_000_000


def number(given: Parameters, name: str, default: int = 0, most: int = _MAX_SKIP) -> int:
    text = given.get(name) or str(default)
    if not (text.isdecimal() and len(text) <= len(str(most)) and int(text) <= most):
        raise Refusal(400, f"{name} must be a whole number from 0 to {most}")
    return int(text)


def position(given: Parameters, name: str) -> Position | None:
    found = Position.parse(given.get(name, ""))
    if given.get(name) and not found:
        raise Refusal(400, f"{name} must be the place of a copy, as a search gives it")
    return found


def hours(given: Parameters) -> int:
    if (span := given.get("span", "day")) not in HOURS_OF:
        raise Refusal(400, "span must be day or week")
    return HOURS_OF[span]


def query(given: Parameters) -> Query:
    return Query(
        given.get("q", ""),
        given.get("verdict", ""),
        given.get("action", ""),
        number(given, "skip"),
        number(given, "limit", PAGE_SIZE, MAX_PAGE_SIZE),
        position(given, "newest"),
    )


def user_name(text: str) -> str:
    if not is_user_name(text):
        raise Refusal(400, "user must be an address or a login name")
    return text


def user_in_path(request: web.Request) -> str:
    return user_name(request.match_info["user"].strip())


def only(request: web.Request, *names: str) -> Parameters:
    """The query of an API call, where a mistyped parameter must not pass unnoticed."""
    for name in request.query:
        if name not in names or len(request.query.getall(name)) > 1:
            raise Refusal(400, f"unknown or repeated parameter {name[:40]!r}")
    return request.query
