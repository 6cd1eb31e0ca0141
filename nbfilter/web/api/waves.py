"""The /v1 routes for waves. docs/waves.md describes them."""

from aiohttp import web

from nbfilter.admin.waves.retractions import ask_to_retract, state_of, waiting_waves
from nbfilter.doors.http import SERVICES, client_of
from nbfilter.web.access import SCOPE, open_to
from nbfilter.web.parameters import MAIL_ID, only

routes = web.RouteTableDef()


@routes.get("/v1/waves")
@open_to("domain")
async def waves(request: web.Request) -> web.Response:
    only(request)
    found = await waiting_waves(request.app[SERVICES], request[SCOPE])
    listed = [
        {"id": each.wave.id, "subject": each.wave.subject, "waiting": each.waiting}
        for each in found
    ]
    return web.json_response({"waves": listed})


@routes.get(f"/v1/waves/{MAIL_ID}")
@open_to("domain")
async def wave(request: web.Request) -> web.Response:
    only(request)
    state = await state_of(request.app[SERVICES], request.match_info["id"], request[SCOPE])
    return web.json_response(state.as_json())


@routes.post(f"/v1/waves/{MAIL_ID}/{{change:retract|undo}}")
@open_to("domain")
async def retract(request: web.Request) -> web.Response:
    only(request)
    mail_id, undo = request.match_info["id"], request.match_info["change"] == "undo"
    state = await ask_to_retract(
        request.app[SERVICES], mail_id, request[SCOPE], client_of(request), undo=undo
    )
    return web.json_response(state.as_json(), status=202)
