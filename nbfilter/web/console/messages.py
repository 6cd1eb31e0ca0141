"""The console's list of messages, and its page for one of them."""

from aiohttp import web

from nbfilter.admin.history import search
from nbfilter.admin.history.marks import CHOICES, RESULTS, RESULTS_FOR_USERS
from nbfilter.admin.history.message import (
    copy_for,
    details_of,
    mark_and_give_details,
    sender_for_rules,
)
from nbfilter.admin.questions import before_forgetting
from nbfilter.admin.waves.retractions import state_if_reported
from nbfilter.doors.http import CONFIGURATION, SERVICES, Refusal, client_of
from nbfilter.web import parameters
from nbfilter.web.access import SCOPE, open_to
from nbfilter.web.console import charts
from nbfilter.web.console.forms import Form
from nbfilter.web.console.login import logged_in
from nbfilter.web.console.pages import Paging, ask, page, redirect
from nbfilter.web.parameters import MAIL_ID

routes = web.RouteTableDef()


@routes.get("/messages")
@open_to("domain")
@logged_in
async def messages(request: web.Request, given: Form) -> web.Response:
    services = request.app[SERVICES]
    query = parameters.query(given)._replace(limit=search.PAGE_SIZE)
    found = await search.search(services, query, request[SCOPE])
    kept = {"q": query.text, "verdict": query.verdict, "action": query.action}
    return page(
        request,
        "messages",
        rows=await search.with_lessons(services, found.copies, request[SCOPE]),
        query=query,
        paging=Paging(
            query.skip, query.limit, found.total, kept, {"newest": str(found.newest or "")}
        ),
        verdicts=search.VERDICTS,
        actions=search.ACTIONS,
        settings=request.app[CONFIGURATION].settings,
    )


async def show_message(request: web.Request, mail_id: str, given: Form) -> web.Response:
    services, copy = request.app[SERVICES], parameters.position(given, "copy")
    scope = request[SCOPE]
    if not copy and given.get("for"):
        copy = await copy_for(services, mail_id, given["for"], scope)
    details = await details_of(services, mail_id, copy, scope)
    waterfall, sender = charts.waterfall(details.explanation), sender_for_rules(details.copy.entry)
    users = scope.users_of(details.copy.entry, services.settings())
    wave = await state_if_reported(services, details, scope)
    return page(
        request,
        "message",
        details=details,
        waterfall=waterfall,
        sender=sender,
        users=users,
        wave=wave,
    )


@routes.get(f"/messages/{MAIL_ID}")
@open_to("domain")
@logged_in
async def message(request: web.Request, given: Form) -> web.Response:
    return await show_message(request, request.match_info["id"], given)


@routes.post(f"/messages/{MAIL_ID}")
@open_to("domain")
@logged_in
async def mark_message(request: web.Request, form: Form) -> web.Response:
    if form.get("label") not in CHOICES:
        raise Refusal(400, "choose spam, not spam or undo")
    mail_id, copy = request.match_info["id"], parameters.position(form, "copy")
    if form["label"] == "forget" and "confirmed" not in form:
        details = await details_of(request.app[SERVICES], mail_id, copy, request[SCOPE])
        if question := before_forgetting(details):
            return ask(request, question, form, f"/messages/{mail_id}?copy={details.copy.position}")
    result, details = await mark_and_give_details(
        request.app[SERVICES], mail_id, copy, form["label"], client_of(request), request[SCOPE]
    )
    notices = [(RESULTS if request[SCOPE].is_site else RESULTS_FOR_USERS)[result]]
    if details.steps:
        notices.append("That is not enough for the next copy: see what is still needed.")
    return redirect(f"/messages/{mail_id}?copy={details.copy.position}", *notices)
