"""The console's page for a wave: first a preview, and then what became of each copy."""

from aiohttp import web

from nbfilter.admin.waves.retractions import OUTCOMES, ask_to_retract, state_of
from nbfilter.doors.http import SERVICES, Refusal, client_of
from nbfilter.web import parameters
from nbfilter.web.access import SCOPE, open_to
from nbfilter.web.console.forms import Form
from nbfilter.web.console.login import logged_in
from nbfilter.web.console.pages import Paging, page, redirect
from nbfilter.web.parameters import MAIL_ID

_COPIES_A_PAGE = 100
_REFRESH_SECONDS = 3

routes = web.RouteTableDef()


@routes.get(f"/waves/{MAIL_ID}")
@open_to("domain")
@logged_in
async def wave(request: web.Request, query: Form) -> web.Response:
    state = await state_of(request.app[SERVICES], request.match_info["id"], request[SCOPE])
    rows, skip = state.copies + state.spared, parameters.number(query, "skip")
    response = page(
        request,
        "wave",
        state=state,
        rows=rows[skip : skip + _COPIES_A_PAGE],
        paging=Paging(skip, _COPIES_A_PAGE, len(rows)),
        outcomes=OUTCOMES,
    )
    if state.requests and state.has_unit:
        response.headers["Refresh"] = str(_REFRESH_SECONDS)
    return response


@routes.post(f"/waves/{MAIL_ID}")
@open_to("domain")
@logged_in
async def retract(request: web.Request, form: Form) -> web.Response:
    if form.get("change") not in ("retract", "undo"):
        raise Refusal(400, "choose to retract or to undo")
    mail_id, undo = request.match_info["id"], form["change"] == "undo"
    await ask_to_retract(
        request.app[SERVICES], mail_id, request[SCOPE], client_of(request), undo=undo
    )
    return redirect(f"/waves/{mail_id}")
