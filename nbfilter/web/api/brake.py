"""The /v1 routes for braked logins. docs/reference.md describes them."""

from aiohttp import web

from nbfilter.admin.waves.brake import braked_logins, release
from nbfilter.doors.http import SERVICES, client_of
from nbfilter.web.access import SCOPE, open_to
from nbfilter.web.parameters import USER, only, user_in_path

routes = web.RouteTableDef()


@routes.get("/v1/brakes")
@open_to("domain")
async def brakes(request: web.Request) -> web.Response:
    only(request)
    braked = await braked_logins(request.app[SERVICES], request[SCOPE])
    return web.json_response({"braked": [each.as_json() for each in braked]})


@routes.post(f"/v1/brakes/{USER}/release")
async def release_login(request: web.Request) -> web.Response:
    only(request)
    login, client = user_in_path(request), client_of(request)
    done = await release(request.app[SERVICES], request[SCOPE], login, client)
    return web.json_response(done._asdict())
