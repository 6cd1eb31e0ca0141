"""The console's page for rules and thresholds, and the forms that change them from any page."""

from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, unquote, urlsplit

from aiohttp import web

from nbfilter.admin import rules
from nbfilter.admin.questions import Question, before_removing_rule, before_removing_thresholds
from nbfilter.admin.scope import Forbidden, Scope
from nbfilter.doors.http import CONFIGURATION, SERVICES, client_of
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput
from nbfilter.rules import lists
from nbfilter.rules.rule import parse_rule
from nbfilter.web import parameters
from nbfilter.web.access import SCOPE, open_to
from nbfilter.web.console.forms import Form
from nbfilter.web.console.login import logged_in, own_page
from nbfilter.web.console.messages import show_message
from nbfilter.web.console.pages import THRESHOLD_FIELDS, TYPO, Paging, Typo, ask, page, redirect
from nbfilter.web.console.users import show_user

_RULES_A_PAGE = 100
_PROBLEMS_SHOWN = 5

routes = web.RouteTableDef()


async def _show_rules(request: web.Request, given: Form) -> web.Response:
    services, settings = request.app[SERVICES], request.app[CONFIGURATION].settings
    search, skip = given.get("q", ""), parameters.number(given, "skip")
    found = await rules.find_rules(services, None, search, skip, _RULES_A_PAGE, request[SCOPE])
    return page(
        request,
        "rules",
        rules=found.listed,
        idle=found.idle,
        paging=Paging(skip, _RULES_A_PAGE, found.total, {"q": search}),
        warnings=found.warnings,
        thresholds=await rules.list_thresholds(services, request[SCOPE]),
        settings=settings,
        given=given,
    )


async def _add_rule(request: web.Request, form: Form) -> list[str]:
    sender, who = form.get("sender", ""), form.get("for", "")
    action, settings = (
        rules.parse_action(form.get("action", "")),
        request.app[CONFIGURATION].settings,
    )
    rule = parse_rule(action, sender, who, "unverified" in form, settings)
    added = await rules.add_rules(request.app[SERVICES], [rule], client_of(request), request[SCOPE])
    return [f"{added.result.capitalize()}: {rule}.", *added.warnings]


async def _remove_rule(request: web.Request, form: Form) -> list[str]:
    sender, who = form.get("sender", ""), form.get("for", "")
    removed = await rules.remove_rule(
        request.app[SERVICES], sender, who, client_of(request), request[SCOPE]
    )
    return [f"The rule about {sender} {'was removed' if removed else 'was gone already'}."]


async def _load_list(request: web.Request, form: Form) -> list[str]:
    action = rules.parse_action(form["action"]) if form.get("action") else None
    defaults = lists.ListDefaults(action, form.get("for", ""), "unverified" in form)
    listed, added = await rules.load_list(
        request.app[SERVICES], form.take("file"), defaults, client_of(request), request[SCOPE]
    )
    counts = f"{added.counts}, {len(listed.problems):,} left out."
    return [counts, *added.warnings, *listed.problems[:_PROBLEMS_SHOWN]]


async def _set_thresholds(request: web.Request, form: Form) -> list[str]:
    given = rules.typed_thresholds(form, request.app[CONFIGURATION].settings)
    filled = form.get("filled", "").split() if form.get("filled_for") == given.who else []
    cleared = [name for name in THRESHOLD_FIELDS if name in filled and not form.get(name)]
    if given.is_empty and not cleared:
        raise BadInput("give a threshold or a mode")
    new = await rules.change_thresholds(
        request.app[SERVICES], given, cleared, client_of(request), request[SCOPE]
    )
    return [f"{new.who} now has no thresholds of its own." if new.is_empty else f"Set: {new}."]


async def _remove_thresholds(request: web.Request, form: Form) -> list[str]:
    who = form.get("who", "")
    await rules.remove_thresholds(request.app[SERVICES], who, client_of(request), request[SCOPE])
    return [f"{who} now has no thresholds of its own."]


_CHANGES: dict[str, Callable[[web.Request, Form], Awaitable[list[str]]]] = {
    "add": _add_rule,
    "remove": _remove_rule,
    "load": _load_list,
    "thresholds": _set_thresholds,
    "remove_thresholds": _remove_thresholds,
}


async def _question(services: Services, form: Form, scope: Scope) -> Question | None:
    who = form.get("for", form.get("who", ""))
    if form["change"] == "remove":
        return await before_removing_rule(services, form.get("sender", ""), who, scope)
    if form["change"] == "remove_thresholds":
        return await before_removing_thresholds(services, who, scope)
    return None


async def _show_again(request: web.Request, back: str) -> web.Response:
    """The page that a form was on."""
    address = urlsplit(back)
    query = Form.of_text(dict(parse_qsl(address.query)))
    match address.path.split("/"):
        case ["", "users", name]:
            return await show_user(request, parameters.user_name(unquote(name)))
        case ["", "messages", mail_id]:
            return await show_message(request, mail_id, query)
    return await _show_rules(request, query)


@routes.get("/rules")
@open_to("domain")
@logged_in
async def rules_page(request: web.Request, query: Form) -> web.Response:
    return await _show_rules(request, query)


@routes.post("/rules")
@open_to("domain")
@logged_in
async def change(request: web.Request, form: Form) -> web.Response:
    """On the page for rules, whom a change affects is plain to see. Elsewhere, we ask."""
    back = own_page(form.get("back", ""), "/rules")
    try:
        if form.get("change") not in _CHANGES:
            raise BadInput("this is not one of the console's forms")
        is_meant = "confirmed" in form or urlsplit(back).path == "/rules"
        if not is_meant and (
            question := await _question(request.app[SERVICES], form, request[SCOPE])
        ):
            return ask(request, question, form, back)
        notices = await _CHANGES[form["change"]](request, form)
    except (BadInput, Forbidden) as error:
        request[TYPO] = Typo(form, str(error), back)
        response = await _show_again(request, back)
        if isinstance(error, Forbidden):
            response.set_status(403)
        return response
    return redirect(back, *notices)
