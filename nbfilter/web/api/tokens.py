"""The operator's routes for the tokens of domains and users. docs/reference.md describes them."""

from aiohttp import web

from nbfilter.admin.tokens import list_holders, make_token, revoke_token
from nbfilter.doors.http import SERVICES, Refusal, client_of
from nbfilter.web.api.rules import Recipients, json_of, query_of
from nbfilter.web.parameters import only

routes = web.RouteTableDef()


@routes.get("/v1/tokens")
async def holders(request: web.Request) -> web.Response:
    only(request)
    found = await list_holders(request.app[SERVICES])
    return web.json_response({"tokens": [each.as_json() for each in found]})


@routes.post("/v1/tokens")
async def make(request: web.Request) -> web.Response:
    who = (await json_of(request, Recipients)).who
    new = await make_token(request.app[SERVICES], who, client_of(request))
    return web.json_response(new.as_json())


@routes.delete("/v1/tokens")
async def revoke(request: web.Request) -> web.Response:
    who = query_of(request, Recipients).who
    if not await revoke_token(request.app[SERVICES], who, client_of(request)):
        raise Refusal(404, "there is no such token")
    return web.json_response({"result": "revoked"})
