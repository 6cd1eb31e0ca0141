"""The one page that a user's token opens: their junk and their rules."""

from aiohttp import web

from nbfilter.admin import rules
from nbfilter.admin.history.junk import JUNK_A_PAGE, add_rule_about, junk_of
from nbfilter.admin.history.message import mark_and_give_details
from nbfilter.doors.http import SERVICES, client_of
from nbfilter.errors import BadInput
from nbfilter.mail.identity import ID_PATTERN
from nbfilter.rules.rule import parse_rule
from nbfilter.web import parameters
from nbfilter.web.access import SCOPE, open_to
from nbfilter.web.console.forms import Form
from nbfilter.web.console.login import logged_in, own_page
from nbfilter.web.console.pages import TYPO, Paging, Typo, page, redirect

_REPORTED = {
    "ham": "The filter has learned that this is not spam. The message itself was not moved.",
    "undo": "Your report is undone.",
}

routes = web.RouteTableDef()


async def show_junk(request: web.Request, skip: int = 0) -> web.Response:
    services, scope = request.app[SERVICES], request[SCOPE]
    total, junk = await junk_of(services, scope, skip)
    own = await rules.find_rules(services, None, "", scope=scope)
    paging = Paging(skip, JUNK_A_PAGE, total, path="/")
    return page(request, "junk", junk=junk, paging=paging, rules=own.listed, idle=own.idle)


async def _carry_out(request: web.Request, form: Form) -> list[str]:
    services, scope, client = request.app[SERVICES], request[SCOPE], client_of(request)
    change, sender, mail_id = form.get("change", ""), form.get("sender", ""), form.get("id", "")
    if change == "remove":
        await rules.remove_rule(services, sender, form.get("for", ""), client, scope)
        return [f"The rule about {sender} is removed."]
    if change == "add":
        action = rules.parse_action(form.get("action", ""))
        rule = parse_rule(action, sender, scope.who, "unverified" in form, services.settings())
        await rules.add_rules(services, [rule], client, scope)
        return [f"The rule about {rule.sender} is saved."]
    if not ID_PATTERN.fullmatch(mail_id):
        raise BadInput("this is not one of the console's forms")
    copy = parameters.position(form, "copy")
    if change in _REPORTED:
        await mark_and_give_details(services, mail_id, copy, change, client, scope)
        return [_REPORTED[change]]
    return await add_rule_about(services, mail_id, copy, rules.parse_action(change), client, scope)


@routes.post("/")
@open_to("user")
@logged_in
async def change(request: web.Request, form: Form) -> web.Response:
    if request[SCOPE].kind != "user":
        raise web.HTTPMethodNotAllowed("POST", ["GET"])
    try:
        return redirect(own_page(form.get("back", "")), *await _carry_out(request, form))
    except BadInput as error:
        request[TYPO] = Typo(form, str(error), "/")
        return await show_junk(request)
