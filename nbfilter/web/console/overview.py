"""The console's overview, its page for shadow mode, and its style sheet."""

from importlib import resources

from aiohttp import web

from nbfilter.admin.doctor.checks import findings_of_daemon
from nbfilter.admin.doctor.findings import Grade
from nbfilter.admin.history.overview import overview
from nbfilter.admin.history.search import VERDICTS
from nbfilter.admin.history.shadow import DISAGREEMENTS_LISTED, advice, compare
from nbfilter.admin.model.live import stats
from nbfilter.admin.waves.retractions import waiting_waves
from nbfilter.classifier.scoring.verdict import MIN_LESSONS, MIN_LESSONS_TO_REJECT
from nbfilter.doors.http import CONFIGURATION, DOOR, SERVICES
from nbfilter.web import parameters
from nbfilter.web.access import SCOPE, open_to
from nbfilter.web.console import charts
from nbfilter.web.console.forms import Form
from nbfilter.web.console.junk import show_junk
from nbfilter.web.console.login import logged_in
from nbfilter.web.console.pages import Paging, page

routes = web.RouteTableDef()


@routes.get("/style.css")
async def style(request: web.Request) -> web.Response:
    sheet = resources.files(__package__) / "templates" / "style.css"
    return web.Response(body=sheet.read_bytes(), content_type="text/css")


@routes.get("/")
@open_to("domain", "user")
@logged_in
async def front_page(request: web.Request, query: Form) -> web.Response:
    services, settings = request.app[SERVICES], request.app[CONFIGURATION].settings
    if (scope := request[SCOPE]).kind == "user":
        return await show_junk(request, parameters.number(query, "skip"))
    model = await stats(services) if scope.is_site else None
    period = await overview(services, parameters.hours(query), scope)
    found = await findings_of_daemon(request.app[DOOR].gate) if scope.is_site else []
    return page(
        request,
        "overview",
        period=period,
        model=model,
        waves=await waiting_waves(services, scope),
        problems=[each for each in found if each.grade != Grade.OK and each.topic != "brake"],
        is_failing=any(finding.grade == Grade.FAIL for finding in found),
        needed={"verdicts": MIN_LESSONS, "rejection": MIN_LESSONS_TO_REJECT},
        verdicts=VERDICTS,
        over_time=charts.over_time(period.by_hour, period.hours),
        histogram=charts.histogram(period.total, settings),
        settings=settings,
    )


@routes.get("/shadow")
@logged_in
async def shadow(request: web.Request, query: Form) -> web.Response:
    skip, right = parameters.number(query, "skip"), query.get("right", "")
    comparison = await compare(request.app[SERVICES], DISAGREEMENTS_LISTED, skip, right)
    paging = Paging(skip, DISAGREEMENTS_LISTED, comparison.total, {"right": right})
    return page(
        request,
        "shadow",
        comparison=comparison,
        advice=advice(comparison),
        paging=paging,
        right=right,
    )
