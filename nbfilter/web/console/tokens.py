"""The operator's page for the tokens of domains and users."""

from aiohttp import web

from nbfilter.admin.tokens import NewToken, list_holders, make_token, revoke_token
from nbfilter.doors.http import SERVICES, client_of
from nbfilter.errors import BadInput
from nbfilter.web import parameters
from nbfilter.web.console.forms import Form
from nbfilter.web.console.login import logged_in
from nbfilter.web.console.pages import TYPO, Paging, Typo, page, redirect

_HOLDERS_A_PAGE = 100

routes = web.RouteTableDef()


async def _show(request: web.Request, given: Form, new: NewToken | None = None) -> web.Response:
    sought, skip = given.get("q", ""), parameters.number(given, "skip")
    holders = await list_holders(request.app[SERVICES])
    found = [each for each in holders if sought.casefold() in each.who]
    paging = Paging(skip, _HOLDERS_A_PAGE, len(found), {"q": sought})
    listed = found[skip : paging.last]
    return page(request, "tokens", holders=listed, paging=paging, sought=sought, new=new)


@routes.get("/tokens")
@logged_in
async def tokens(request: web.Request, query: Form) -> web.Response:
    return await _show(request, query)


@routes.post("/tokens")
@logged_in
async def change(request: web.Request, form: Form) -> web.Response:
    """A new token is in the answer itself, so that it is in no cookie or address."""
    services, who = request.app[SERVICES], form.get("for", "")
    try:
        if form.get("change") == "revoke":
            await revoke_token(services, who, client_of(request))
            return redirect("/tokens", f"The token for {who} is revoked, and its logins are over.")
        return await _show(request, form, await make_token(services, who, client_of(request)))
    except BadInput as error:
        request[TYPO] = Typo(form, str(error), "/tokens")
        return await _show(request, form)
