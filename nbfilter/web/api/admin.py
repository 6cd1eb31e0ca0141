"""The /v1 routes that do what the console does. docs/reference.md describes them."""

from aiohttp import web

from nbfilter.admin.doctor.checks import findings_of_daemon, require_redis
from nbfilter.admin.erasing import erase_user
from nbfilter.admin.history.marks import CHOICES
from nbfilter.admin.history.message import details_of, mark_and_give_details
from nbfilter.admin.history.overview import overview
from nbfilter.admin.history.search import found_as_json, search
from nbfilter.admin.typed import parse_moment
from nbfilter.admin.users import list_users, profile_of, undo_lessons
from nbfilter.doors.http import DOOR, SERVICES, client_of
from nbfilter.web import parameters
from nbfilter.web.access import SCOPE, open_to
from nbfilter.web.parameters import MAIL_ID, USER, only, user_in_path

routes = web.RouteTableDef()


@routes.get("/v1/overview")
@open_to("domain")
async def totals(request: web.Request) -> web.Response:
    hours = parameters.hours(only(request, "span"))
    await require_redis(request.app[SERVICES])
    return web.json_response(
        (await overview(request.app[SERVICES], hours, request[SCOPE])).as_json()
    )


@routes.get("/v1/doctor")
async def doctor(request: web.Request) -> web.Response:
    found = await findings_of_daemon(request.app[DOOR].gate)
    listed = [each._asdict() | {"grade": each.grade.name.lower()} for each in found]
    worst, *_ = listed
    return web.json_response({"grade": worst["grade"], "findings": listed})


@routes.get("/v1/messages")
@open_to("domain", "user")
async def messages(request: web.Request) -> web.Response:
    query = parameters.query(only(request, "q", "verdict", "action", "skip", "limit", "newest"))
    return web.json_response(
        found_as_json(await search(request.app[SERVICES], query, request[SCOPE]))
    )


@routes.get(f"/v1/messages/{MAIL_ID}")
@open_to("domain", "user")
async def explain(request: web.Request) -> web.Response:
    copy = parameters.position(only(request, "copy"), "copy")
    details = await details_of(
        request.app[SERVICES], request.match_info["id"], copy, request[SCOPE]
    )
    return web.json_response(details.as_json())


@routes.post(f"/v1/messages/{MAIL_ID}/{{choice:{'|'.join(CHOICES)}}}")
@open_to("domain", "user")
async def mark_message(request: web.Request) -> web.Response:
    copy = parameters.position(only(request, "copy"), "copy")
    mail_id, choice = request.match_info["id"], request.match_info["choice"]
    result, details = await mark_and_give_details(
        request.app[SERVICES], mail_id, copy, choice, client_of(request), request[SCOPE]
    )
    return web.json_response({"result": result, **details.as_json()})


@routes.get("/v1/users")
@open_to("domain")
async def users(request: web.Request) -> web.Response:
    services, given = request.app[SERVICES], only(request, "q", "skip")
    text, skip = given.get("q", "").strip(), parameters.number(given, "skip")
    found = await list_users(services, text, skip, request[SCOPE])
    return web.json_response(found.as_json())


@routes.get(f"/v1/users/{USER}")
@open_to("domain", "user")
async def user(request: web.Request) -> web.Response:
    skip = parameters.number(only(request, "skip"), "skip")
    profile = await profile_of(request.app[SERVICES], user_in_path(request), skip, request[SCOPE])
    return web.json_response(profile.as_json())


@routes.post(f"/v1/users/{USER}/forget")
async def forget(request: web.Request) -> web.Response:
    given = only(request, "since")
    since = parse_moment(given["since"]) if "since" in given else 0
    forgotten = await undo_lessons(
        request.app[SERVICES], user_in_path(request), since, client_of(request)
    )
    return web.json_response({"forgotten": forgotten})


@routes.delete(f"/v1/users/{USER}")
async def erase(request: web.Request) -> web.Response:
    only(request)
    erasure = await erase_user(request.app[SERVICES], user_in_path(request), client_of(request))
    return web.json_response(erasure._asdict())
