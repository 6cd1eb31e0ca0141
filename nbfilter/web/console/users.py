"""The console's list of users, and its page for one of them."""

from contextlib import suppress
from datetime import UTC, datetime

from aiohttp import web

from nbfilter.admin.erasing import check_confirmed, erase_user
from nbfilter.admin.history.message import report_within
from nbfilter.admin.questions import before_undoing_lessons
from nbfilter.admin.rules import why_idle
from nbfilter.admin.scope import Forbidden
from nbfilter.admin.typed import parse_start
from nbfilter.admin.users import (
    REPORTS_A_PAGE,
    USERS_A_PAGE,
    list_users,
    profile_of,
    undo_lessons,
)
from nbfilter.doors.http import SERVICES, Refusal, client_of
from nbfilter.engine.users import is_user_name
from nbfilter.errors import BadInput
from nbfilter.mail.identity import ID_PATTERN
from nbfilter.web import parameters
from nbfilter.web.access import SCOPE, open_to
from nbfilter.web.console.forms import Form
from nbfilter.web.console.login import logged_in, own_page
from nbfilter.web.console.pages import TYPO, Paging, Typo, ask, page, redirect, user_page
from nbfilter.web.parameters import USER, user_in_path

routes = web.RouteTableDef()


@routes.get("/users")
@open_to("domain")
@logged_in
async def users(request: web.Request, query: Form) -> web.Response:
    services = request.app[SERVICES]
    sought, skip = query.get("user", ""), parameters.number(query, "skip")
    exact = None
    with suppress(Forbidden):
        exact = request[SCOPE].user(sought, services.settings())
    found = await list_users(services, sought, skip, request[SCOPE])
    is_address = "@" in sought.strip("@") and is_user_name(sought)
    if is_address and exact and exact in [each.user for each in found.listed]:
        return redirect(user_page(exact))
    return page(
        request,
        "users",
        users=found.listed,
        paging=Paging(skip, USERS_A_PAGE, found.total, {"user": sought}),
        sought=sought,
        new_user=exact if is_address else None,
    )


async def show_user(request: web.Request, name: str, skip: int = 0) -> web.Response:
    services = request.app[SERVICES]
    profile = await profile_of(services, name, skip, request[SCOPE])
    paging = Paging(skip, REPORTS_A_PAGE, profile.total, path=user_page(name))
    idle = await why_idle(services, profile.rules, request[SCOPE])
    return page(request, "user", profile=profile, paging=paging, idle=idle)


async def _show_typo(request: web.Request, name: str, form: Form, problem: str) -> web.Response:
    request[TYPO] = Typo(form, problem, user_page(name))
    return await show_user(request, name)


@routes.get(f"/users/{USER}")
@open_to("domain")
@logged_in
async def user(request: web.Request, query: Form) -> web.Response:
    return await show_user(request, user_in_path(request), parameters.number(query, "skip"))


@routes.get(f"/users/{USER}/{{form:undo|forget|erase}}")
@open_to("domain")
@logged_in
async def back_to_user(request: web.Request, query: Form) -> web.Response:
    """The address of a form's answer, which a browser asks for again after a login."""
    return redirect(user_page(user_in_path(request)))


@routes.post(f"/users/{USER}/undo")
@open_to("domain")
@logged_in
async def undo_one(request: web.Request, form: Form) -> web.Response:
    name, mail_id = user_in_path(request), form.get("id", "")
    if not ID_PATTERN.fullmatch(mail_id):
        raise Refusal(400, "choose a report to undo")
    services, client = request.app[SERVICES], client_of(request)
    outcome = await report_within(services, mail_id, None, name, client, request[SCOPE])
    said = "was undone" if outcome.result == "forgotten" else "had been undone already"
    return redirect(
        own_page(form.get("back", ""), user_page(name)), f"The report by {name} {said}."
    )


@routes.post(f"/users/{USER}/forget")
@logged_in
async def undo_a_period(request: web.Request, form: Form) -> web.Response:
    name = user_in_path(request)
    try:
        start = parse_start(form.get("since", ""))
    except BadInput as error:
        return await _show_typo(request, name, form, str(error))
    if "confirmed" not in form:
        question = await before_undoing_lessons(request.app[SERVICES], name, start)
        if not question:
            return await _show_typo(request, name, form, f"{name} taught nothing in that period")
        # An age would mean a later moment by the time that the answer comes.
        fixed = {**form, "since": datetime.fromtimestamp(start, UTC).isoformat()}
        return ask(request, question, fixed, user_page(name))
    forgotten = await undo_lessons(request.app[SERVICES], name, start, client_of(request))
    return redirect(user_page(name), f"Lessons undone: {forgotten:,}.")


@routes.post(f"/users/{USER}/erase")
@logged_in
async def erase(request: web.Request, form: Form) -> web.Response:
    name, services = user_in_path(request), request.app[SERVICES]
    try:
        check_confirmed(name, form.get("confirm", ""), services.settings())
        erasure = await erase_user(services, name, client_of(request))
    except BadInput as error:
        return await _show_typo(request, name, form, str(error))
    return redirect("/users", *erasure.notes)
