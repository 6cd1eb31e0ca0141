"""The routes for rules and thresholds. docs/reference.md describes them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web

from nbfilter.admin import rules
from nbfilter.doors.http import CONFIGURATION, SERVICES, Refusal, body_of, client_of
from nbfilter.rules import lists
from nbfilter.rules.names import SITE
from nbfilter.rules.rule import Mode, RuleAction, Thresholds, parse_rule, parse_thresholds
from nbfilter.web.access import SCOPE, open_to

T = TypeVar("T")
Name = Annotated[str, msgspec.Meta(min_length=1)]
"""An empty one is a script's mistake, and must not stand for the whole site."""

_MAX_JSON_BYTES = 16 * 1024
_PROBLEMS_SHOWN = 100
_MAX_CAUSE_CHARS = 400

routes = web.RouteTableDef()


class _Parameters(msgspec.Struct, forbid_unknown_fields=True, rename={"who": "for"}):
    """Unknown fields are refused, so that a mistyped `for` cannot make a rule for everybody."""


class _Search(_Parameters):
    who: Name | None = None
    search: str = ""
    skip: Annotated[int, msgspec.Meta(ge=0)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 1000


class _WhichRule(_Parameters):
    sender: Name
    who: Name | None = None


class _NewRule(_Parameters):
    action: RuleAction
    sender: Name
    who: Name | None = None
    unverified: bool = False


class _NewList(_Parameters):
    action: RuleAction | None = None
    who: Name | None = None
    unverified: bool = False


class Recipients(_Parameters):
    who: Name


class _NewThresholds(Recipients):
    spam_at: float | None = None
    reject_at: float | None = None
    mode: Mode | None = None


@contextmanager
def _refusing_malformed() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(400, str(error)[:_MAX_CAUSE_CHARS]) from error


def query_of(request: web.Request, kind: type[T]) -> T:
    given = dict(request.query)
    if len(given) < len(request.query):
        raise Refusal(400, "a parameter is repeated")
    for name in given.keys() & {"for", "sender"}:
        given[name] = given[name].strip().replace(" ", "+")  # a +tag that was not encoded
    with _refusing_malformed():
        return msgspec.convert(given, kind, strict=False)


async def json_of(request: web.Request, kind: type[T]) -> T:
    if request.query:
        raise Refusal(400, "this route takes no parameters: put them in the JSON body")
    with _refusing_malformed():
        return msgspec.json.decode(await body_of(request, _MAX_JSON_BYTES), type=kind)


async def _thresholds(request: web.Request) -> Thresholds:
    given, settings = await json_of(request, _NewThresholds), request.app[CONFIGURATION].settings
    return parse_thresholds(given.who, given.spam_at, given.reject_at, given.mode, settings)


@routes.get("/v1/rules")
@open_to("domain", "user")
async def list_rules(request: web.Request) -> web.Response:
    given, services = query_of(request, _Search), request.app[SERVICES]
    found = await rules.find_rules(
        services, given.who, given.search, given.skip, given.limit, request[SCOPE]
    )
    answer = {"rules": [rule.as_json() for rule in found.listed], "total": found.total}
    if found.idle:
        answer["idle"] = [{"rule": rule.as_json(), "why": why} for rule, why in found.idle.items()]
    return web.json_response(answer)


@routes.post("/v1/rules")
@open_to("domain", "user")
async def add_rule(request: web.Request) -> web.Response:
    given, settings = await json_of(request, _NewRule), request.app[CONFIGURATION].settings
    rule = parse_rule(given.action, given.sender, given.who or SITE, given.unverified, settings)
    added = await rules.add_rules(request.app[SERVICES], [rule], client_of(request), request[SCOPE])
    return web.json_response(
        {"result": added.result, "rule": rule.as_json(), "warnings": added.warnings}
    )


@routes.delete("/v1/rules")
@open_to("domain", "user")
async def remove_rule(request: web.Request) -> web.Response:
    given, services = query_of(request, _WhichRule), request.app[SERVICES]
    if not await rules.remove_rule(
        services, given.sender, given.who or SITE, client_of(request), request[SCOPE]
    ):
        raise Refusal(404, "there is no such rule")
    return web.json_response({"result": "removed"})


@routes.post("/v1/rules/list")
@open_to("domain")
async def load_list(request: web.Request) -> web.Response:
    given = query_of(request, _NewList)
    defaults = lists.ListDefaults(given.action, given.who or SITE, given.unverified)
    data = await body_of(request, lists.MAX_BYTES)
    listed, added = await rules.load_list(
        request.app[SERVICES], data, defaults, client_of(request), request[SCOPE]
    )
    return web.json_response(
        {
            "added": added.new,
            "changed": added.changed,
            "unchanged": added.unchanged,
            "left_out": len(listed.problems),
            "other_lines": listed.other_lines,
            "problems": listed.problems[:_PROBLEMS_SHOWN],
            "warnings": added.warnings,
        }
    )


@routes.get("/v1/thresholds")
@open_to("domain")
async def list_thresholds(request: web.Request) -> web.Response:
    query_of(request, _Parameters)
    found = await rules.list_thresholds(request.app[SERVICES], request[SCOPE])
    return web.json_response({"thresholds": [each.as_json() for each in found]})


@routes.put("/v1/thresholds")
@open_to("domain")
async def set_thresholds(request: web.Request) -> web.Response:
    new = await _thresholds(request)
    await rules.set_thresholds(request.app[SERVICES], new, client_of(request), request[SCOPE])
    return web.json_response(new.as_json())


@routes.patch("/v1/thresholds")
@open_to("domain")
async def change_thresholds(request: web.Request) -> web.Response:
    given = await _thresholds(request)
    new = await rules.change_thresholds(
        request.app[SERVICES], given, (), client_of(request), request[SCOPE]
    )
    return web.json_response(new.as_json())


@routes.delete("/v1/thresholds")
@open_to("domain")
async def remove_thresholds(request: web.Request) -> web.Response:
    who = query_of(request, Recipients).who
    if not await rules.remove_thresholds(
        request.app[SERVICES], who, client_of(request), request[SCOPE]
    ):
        raise Refusal(404, "no thresholds are set for these recipients")
    return web.json_response({"result": "removed"})
