"""The /v1 routes. docs/reference.md describes them."""

from dataclasses import asdict

import msgspec
from aiohttp import web

from nbfilter.admin.history.marks import LABELS
from nbfilter.admin.history.message import report_within
from nbfilter.admin.history.search import MAX_PAGE_SIZE
from nbfilter.admin.history.shadow import DISAGREEMENTS_LISTED, compare
from nbfilter.admin.model.live import stats
from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.admin.tokens import login_with
from nbfilter.classifier.scoring.verdict import Verdict
from nbfilter.doors.http import (
    CONFIGURATION,
    DOOR,
    SERVICES,
    Refusal,
    body_of,
    client_of,
    kind_of_token,
    mail_of,
    note_reporter,
)
from nbfilter.doors.wrong_tokens import WRONG_TOKENS
from nbfilter.engine.gate.recording import record
from nbfilter.engine.gate.result import Envelope
from nbfilter.engine.learning.reports import Outcome
from nbfilter.errors import NotMail, StoreUnavailable
from nbfilter.mail.identity import ID_PATTERN
from nbfilter.mail.parse.mime import attached_messages
from nbfilter.mail.reading import Mail, check_is_mail
from nbfilter.settings.endpoints import ip_address
from nbfilter.verifying.client import Client
from nbfilter.web.access import SCOPE, let_in, open_to
from nbfilter.web.parameters import number, only, user_name

MAX_ATTACHED = 100
_NANOSECOND_DIGITS = 19

routes = web.RouteTableDef()


async def authorise(request: web.Request) -> None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    token = token.strip() if scheme.lower() == "bearer" else ""
    request.app[WRONG_TOKENS].check(request, token)
    kind = kind_of_token(request, token)
    if not kind and (login := await login_with(request.app[SERVICES], token)):
        let_in(request, login.scope)
        return
    handler = request.match_info.handler
    if kind == "report" and (handler is not feedback or "user" not in request.query):
        raise Refusal(403, "this token may only send reports that name their user")
    if kind == "classify" and handler is not classify:
        raise Refusal(403, "this token may only classify")
    if handler is feedback:
        note_reporter(request, is_admitted=bool(kind))
    if not kind:
        if token:
            request.app[WRONG_TOKENS].note(request)
        raise Refusal(401, "send a valid token as: Authorization: Bearer TOKEN")
    let_in(request, WHOLE_SITE, kind if kind == "operator" else f"{kind}_token")


def _user(request: web.Request, *others: str) -> str | None:
    """The `user` parameter. A mistyped one must not pass for the operator's report."""
    if "user" not in only(request, "user", *others):
        return None
    return user_name(request.query["user"].strip().replace(" ", "+"))  # a +tag that was not encoded


async def _body(request: web.Request) -> bytes:
    return await body_of(request, request.app[CONFIGURATION].settings.max_message_bytes)


async def _subjects(request: web.Request) -> list[Mail | str]:
    """The messages or the id that a report is about."""
    raw, attached = await _body(request), request.query.get("attached", "0").lower()
    if attached not in ("0", "1", "false", "true"):
        raise Refusal(400, "attached must be 1 or 0")
    wrapped = attached in ("1", "true")
    if "id" in request.query:
        if raw.strip() or wrapped:
            raise Refusal(400, "send either an id or a message, not both")
        mail_id = request.query["id"].strip().lower()
        if not ID_PATTERN.fullmatch(mail_id):
            raise Refusal(404, "this id is unknown: ids are the 32 digits in X-NBFilter")
        return [mail_id]
    if not wrapped:
        return [await mail_of(request, raw)]
    check_is_mail(raw)
    inner = await request.app[SERVICES].reader.run(attached_messages, raw)
    if not inner:
        raise NotMail("no message is attached: forward it as an attachment, not inline")
    if len(inner) > MAX_ATTACHED:
        raise Refusal(413, f"more than {MAX_ATTACHED} messages are attached")
    return [await mail_of(request, message) for message in inner]


def _brief(verdict: Verdict) -> dict[str, object]:
    return {"verdict": verdict.verdict, "probability": verdict.probability, "score": verdict.score}


def _outcome_json(outcome: Outcome, scope: Scope) -> dict[str, object]:
    """The scores of any text that a customer cares to send would tell what the model has seen."""
    verdicts = {"before": _brief(outcome.before), "after": _brief(outcome.after)}
    return {
        "id": outcome.id,
        "result": outcome.result,
        **(verdicts if scope.is_site else {}),
        **({"site": outcome.site} if outcome.site else {}),
    }


def _made_at(request: web.Request) -> float | None:
    """The hook's time, in nanoseconds. A bad one is no reason to lose the report."""
    given = request.headers.get("X-NBFilter-Made-At", "")
    return int(given) / 1e9 if given.isdecimal() and len(given) == _NANOSECOND_DIGITS else None


@routes.post("/v1/feedback/{label}")
@open_to("domain", "user")
async def feedback(request: web.Request) -> web.Response:
    if request.match_info["label"] not in LABELS:
        raise Refusal(404, "feedback is one of spam, ham and forget")
    label, user = LABELS[request.match_info["label"]], _user(request, "id", "attached")
    services, client, scope = request.app[SERVICES], client_of(request), request[SCOPE]
    made_at = _made_at(request)
    outcomes = [
        _outcome_json(
            await report_within(services, subject, label, user, client, scope, made_at), scope
        )
        for subject in await _subjects(request)
    ]
    each = {"messages": outcomes} if "attached" in request.query else {}
    return web.json_response(outcomes[0] | each)


def _smtp_client(request: web.Request) -> Client | None:
    """SPF needs the address, and MAIL FROM even if that is empty."""
    given = request.query
    if "client_ip" not in given:
        return None
    try:
        address = str(ip_address(given["client_ip"].strip("[] ")))
    except ValueError:
        raise Refusal(400, "client_ip must be an IPv4 or IPv6 address") from None
    if "mail_from" not in given:
        return None
    mail_from = given["mail_from"].strip("<> ").replace(" ", "+")  # a +tag that was not encoded
    return Client(address, given.get("helo", "").strip(), mail_from)


@routes.post("/v1/classify")
async def classify(request: web.Request) -> web.Response:
    user, sending = _user(request, "client_ip", "helo", "mail_from"), _smtp_client(request)
    raw = await request.app[SERVICES].reader.uncovered(await _body(request))
    door = request.app[DOOR]
    envelope = Envelope(
        recipients=[user] if user else [],
        client=client_of(request),
        is_saved=True,
        at_delivery=True,
        smtp_client=sending,
    )
    result = await door.gate.check(raw, envelope)
    record(door.services, door.name, envelope, result, "classified", len(raw))
    if isinstance(result.failure, StoreUnavailable):
        raise Refusal(503, str(result.failure))
    if result.failure:
        raise Refusal(500, "internal error: see the log")
    return web.Response(
        body=msgspec.json.encode(result.as_json()), content_type="application/json", charset="utf-8"
    )


@routes.get("/v1/shadow")
async def shadow(request: web.Request) -> web.Response:
    given = request.query
    limit = number(given, "limit", DISAGREEMENTS_LISTED, MAX_PAGE_SIZE)
    skip, right = number(given, "skip"), given.get("right", "")
    return web.json_response(asdict(await compare(request.app[SERVICES], limit, skip, right)))


@routes.get("/v1/stats")
async def statistics(request: web.Request) -> web.Response:
    return web.json_response(await stats(request.app[SERVICES]))
